"""Made-up chats and templates, and a plain twin of what staging makes of them."""

import random

from making import prose, tiny_tokenizer

from mixlake.text.tokenizer import Tokenizer

START, END = "<|im_start|>", "<|im_end|>"
CUE = f"{{% if add_generation_prompt %}}{START}assistant\n{{% endif %}}"
CHATML = f"{{% for m in messages %}}{{{{ '{START}' + m.role + '\\n' + m.content + '{END}\\n' }}}}{{% endfor %}}{CUE}"
WITH_TOOLS = (
    f"{{% if tools %}}{START}tools {{{{ tools | tojson }}}}{END}{{% endif %}}"
    f"{{% for m in messages %}}{START}{{{{ m.role }}}}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}"
    f"{END}\n{{% endfor %}}{CUE}"
)


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def chats(count, seed=0, system=None):
    rng = random.Random(seed)
    roles = ([*["user", "assistant"] * rng.randint(1, 3)] for _ in range(count))
    opening = [turn("system", system)] if system else []
    return [{"messages": opening + [turn(role, prose(rng, rng.randint(3, 20))) for role in each]} for each in roles]


def source(folder, rows, template=CHATML, **keys):
    """The keys of a source of chats, for `making.write_recipe`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "chat.jinja").write_text(template)
    return {"rows": rows, "messages": "messages", "chat_template": "chat.jinja", **keys}


def plain_chatml(all_messages):
    """Each chat's ids and mask under `CHATML`, put together part by part."""
    tokenizer = Tokenizer(tiny_tokenizer().read_bytes())

    def ids(text):
        return tokenizer.encode([text], "int64")[0].tolist()

    for messages in all_messages:
        tokens, mask = [], []
        for message in messages:
            header = [tokenizer.token_id(START), *ids(message["role"] + "\n")]
            body = [*ids(message["content"]), tokenizer.token_id(END), *ids("\n")]
            tokens += header + body
            mask += [0] * len(header) + [int(message["role"] == "assistant")] * len(body)
        yield tokens, mask
