"""The built-in language detector."""

import random

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from mixlake.text.language import identify

PROSE = {
    "en": "Every evening the keeper climbed the stairs and lit the lamp before the boats came home.",
    "de": "Jeden Abend stieg der Wärter die Treppe hinauf und zündete die Lampe an, bevor die Boote heimkamen.",
    "fr": "Chaque soir, le gardien montait l'escalier et allumait la lampe avant le retour des bateaux.",
    "ru": "Каждый вечер смотритель поднимался по лестнице и зажигал лампу, прежде чем возвращались лодки.",
    "ja": "灯台守は毎晩階段を上り、船が帰ってくる前にランプをともしました。",
    "ko": "등대지기는 매일 저녁 계단을 올라가 배들이 돌아오기 전에 등불을 켰습니다.",
}
NOT_PROSE = [
    *["", " \n", "ok", "Thank you", "\0\x01", "\ud800", "😀" * 200, "| name | 12 | 3.5 |\n" * 40],
    "def total(self, values):\n    # add the values up\n    return sum(self.scale(each) for each in values)\n" * 9,
]


def test_prose_scores_high_and_the_rest_low():
    for times in (1, 300):
        codes, scores = identify([f"{text} " * times for text in PROSE.values()], None)
        assert codes == list(PROSE) and scores.min() > 0.8
    assert identify(NOT_PROSE, None)[1].max() < 0.3


def test_it_agrees_with_py3langids_own_loop():
    reference = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    texts = [text[:size].strip() for text in PROSE.values() for size in (55, 70, 200)]
    for text, code, score in zip(texts, *identify(texts, None), strict=True):
        expected, probability = reference.classify(text)
        assert code == expected and abs(score - probability) < 0.03


def test_a_result_depends_on_its_own_text_alone():
    rng = random.Random(0)
    sources = [*PROSE.values(), *NOT_PROSE, "ends with a stop.", "(opens"]
    texts = [rng.choice(sources)[: rng.randint(0, 120)] * rng.choice([1, 1, 20]) for _ in range(1100)]
    codes, scores = identify(texts, None)
    for row in rng.sample(range(len(texts)), 80):
        [code], [score] = identify([texts[row]], None)
        assert (code, score) == (codes[row], scores[row])


def test_standard_arabic_with_latin_words_is_arabic():
    texts = [
        "الحزمة apache2 هي مخدم الوب، ويمكن ضبط sendmail من خلال الملف main.cf بعد تثبيت postfix على النظام",
        "هاد المدينة كاينة ف الشمال ديال المغريب و فيها بزاف ديال الناس لي خدامين ف الفلاحة",
    ]
    assert identify(texts, None)[0] == ["ar", "ar"]
