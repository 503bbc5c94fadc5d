// The server draws every page. This script only fetches them again in place, copies text and listens to keys.
"use strict";

const ASK_FOR_NEWER_MS = 5000;
const RETRY_MS = 1000;
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

document.documentElement.classList.add("js");

const pause = () => new Promise((resolve) => setTimeout(resolve, RETRY_MS));

// A form's address, without its empty fields. An empty text that is ticked is a value like any other.
function addressOf(form, action = form.action) {
  const fields = [...new FormData(form)].filter(([name, value]) => value !== "" || name === "among");
  const query = new URLSearchParams(fields).toString();
  return query ? `${action}?${query}` : action;
}

// Replace the parts of this page that are marked as live with those at `address`. Gives that page, if it came.
async function refresh(address) {
  const response = await fetch(address).catch(() => null);
  const markup = response && (await response.text().catch(() => null));
  one("#offline").hidden = markup !== null;
  if (markup === null) return null;
  if (!response.ok) return new Promise(() => location.assign(address)); // the error has a page of its own
  const page = new DOMParser().parseFromString(markup, "text/html");
  for (const old of all("[data-live]")) {
    const fresh = page.getElementById(old.id);
    const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
    if (!fresh) continue;
    old.replaceChildren(...fresh.childNodes);
    if (focused) all("a", old).find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
  return page;
}

// Filters apply as soon as they are chosen with a pointer. The keyboard steps through a menu, so it waits for Enter.
for (const form of all("form[data-submit]")) {
  let byKey = false;
  form.addEventListener("pointerdown", () => (byKey = false));
  form.addEventListener("keydown", (event) => {
    byKey = true;
    if (event.key === "Enter" && event.target.matches("select")) setTimeout(() => form.requestSubmit());
  });
  form.addEventListener("change", ({ target }) => {
    for (const dependent of all(`[data-of="${target.name}"]`, form)) dependent.value = "";
    if (target.matches("select") && !byKey) form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.assign(addressOf(form));
  });
}

// Back may bring a page up as it was left, with a choice in its form that its list does not show.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of all("form:not(#rule)")) form.reset();
});

// Each request takes a search a little further, so leaving the page stops it.
async function search(box) {
  for (;;) {
    const page = await refresh(location.href);
    if (!page) await pause();
    else if (!page.getElementById("search")) return box.remove();
  }
}
if (one("#search")?.dataset.state === "running") search(one("#search"));

function tryRules(form) {
  const slider = one("[type=range]", form);
  let isAsking = false;
  let shown = addressOf(form);

  function shade() {
    const [low, high] = [Number(form.dataset.low), Number(form.dataset.high)];
    const at = 100 * Math.min(Math.max((form.elements.at.value - low) / (high - low || 1), 0), 1);
    const [from, width] = form.elements.keep.value.startsWith(">") ? [0, at] : [at, 100 - at];
    const sources = new FormData(form).getAll("within");
    one("#spread").style.setProperty("--from", `${from}%`);
    one("#spread").style.setProperty("--width", `${width}%`);
    for (const chart of all("#spread figure")) {
      chart.classList.toggle("exempt", sources.length > 0 && !sources.includes(one("b", chart).textContent));
    }
  }

  // One request is under way at a time, and the next is for wherever the slider has got to by then.
  async function ask() {
    if (isAsking) return;
    isAsking = true;
    one("#effects").ariaBusy = "true";
    while (form.checkValidity() && shown !== addressOf(form)) {
      const wanted = addressOf(form);
      const page = await refresh(wanted);
      one("#effects").hidden = !page; // the figures and the filter are those of another rule
      if (page) history.replaceState(null, "", (shown = wanted));
      else await pause();
    }
    one("#effects").hidden = !form.checkValidity();
    one("#effects").ariaBusy = "false";
    isAsking = false;
  }

  form.addEventListener("input", ({ target }) => {
    if (target.name === "within" && !one("[name=within]:checked", form)) target.checked = true;
    if (target === slider) form.elements.at.value = slider.value;
    else if (slider) slider.value = form.elements.at.value;
    if (slider) shade();
    ask();
  });
  if (slider) shade();
}
if (one("#rule")) tryRules(one("#rule"));

// The clipboard is closed to a page that comes from another machine without TLS, but a selection can be copied.
async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const area = document.body.appendChild(Object.assign(document.createElement("textarea"), { value: text }));
    area.style.position = "fixed";
    area.select();
    document.execCommand("copy");
    area.remove();
    button.focus();
  }
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.copy) copy(document.getElementById(target.dataset.copy).textContent, target);
  if (target.dataset.share) {
    const address = new URL(location.href);
    address.searchParams.set("token", target.dataset.share);
    copy(address.href, target);
  }
  if (target.matches("#newer a:first-of-type") && one("#rule")) target.search = location.search; // it may have moved
});

one("#sql")?.addEventListener("submit", ({ submitter }) => {
  if (!submitter?.hasAttribute("formaction")) one("#sql .hint").textContent = "Running… Esc stops it.";
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && one("#sql")) {
    window.stop();
    one("#sql .hint").textContent = "Ctrl-Enter runs it, and Esc stops it.";
  }
  if (event.key === "Escape") one("#stop")?.click();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) one("#sql")?.requestSubmit();
  if (event.target.matches("input, select, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
  ({ n: one("[rel=next]"), p: one("[rel=prev]") })[event.key]?.click();
  const entries = all(".identity");
  const at = entries.indexOf(document.activeElement);
  const target = { "/": one(".top input"), j: entries[at + 1], k: entries[at - 1] }[event.key];
  if (target) {
    event.preventDefault();
    target.focus();
  }
});

const notice = one("#newer");
if (notice?.hidden) {
  const timer = setInterval(async () => {
    if (document.hidden) return;
    const response = await fetch(notice.dataset.ask).catch(() => null);
    one("#offline").hidden = response !== null && response.status !== 403;
    if (response?.status === 410 || (response?.ok && (await response.json()).newer)) {
      notice.hidden = false;
      clearInterval(timer);
    }
  }, ASK_FOR_NEWER_MS);
}

// A phrase that led to this document may lie far down its text.
one("#text mark")?.scrollIntoView({ block: "center" });
