// Filters, plots that lead to nodes, and copy buttons. The pages are complete without them.
"use strict";

// Any part of a name matches, but int8 is not uint8, and opset 1 is not opset 13.
function searchPatterns(query) {
  return (query.toLowerCase().match(/opset\s+\d+|\S+/g) ?? []).map((word) => {
    const literal = word.replace(/\s+/, " ").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    if (/^(int|float)\d/.test(word)) return new RegExp(`(?<![a-z])${literal}(?!uz|fnuz)`);
    return new RegExp(/^(opset\s+)?\d+$/.test(word) ? `(?<!\\d)${literal}(?!\\d)` : literal);
  });
}

// A form filters one table by search words, a tag and a target, and mirrors its state in the URL.
// Tags sit on a row, or on its cells where each target has a column. Cells with a rank order the rows.
function setUpFilters(form) {
  const table = document.getElementById(form.dataset.filters);
  const columns = [...table.querySelectorAll("th[data-column]")];
  const tagsOf = (element) => (element.dataset.tags ?? "").split(" ");
  const textOf = ({ dataset, cells }) => dataset.name ?? [...[...cells].map((cell) => cell.textContent), dataset.also].join(" ");
  const rows = [...table.tBodies[0].rows].map((element) => ({ element, text: textOf(element).toLowerCase() }));
  const isRanked = table.querySelector("[data-rank]") !== null;
  let shownTarget = "";
  const fields = ["q", "show", "target"].filter((name) => form.elements[name]);
  const empty = Object.assign(document.createElement("p"), { className: "empty", textContent: "Nothing matches." });
  table.after(empty);

  function showTarget(target) {
    shownTarget = target;
    for (const column of columns) {
      const isHidden = target !== "" && column.dataset.column !== target;
      for (const row of table.rows) row.cells[column.cellIndex].hidden = isHidden;
    }
    if (!isRanked) return;
    const rank = ({ cells }) => Math.max(...[...cells].map((cell) => (cell.hidden ? -1 : (cell.dataset.rank ?? -1))));
    table.tBodies[0].append(...rows.map((row) => row.element).sort((a, b) => rank(b) - rank(a)));
  }

  function apply() {
    const { q = "", show = "", target = "" } = Object.fromEntries(new FormData(form));
    const patterns = searchPatterns(q);
    if (target !== shownTarget) showTarget(target);
    let shown = 0;
    for (const { element, text } of rows) {
      const matches =
        patterns.every((pattern) => pattern.test(text)) &&
        (target === "" || (element.dataset.target ?? target) === target) &&
        (show === ""
          ? patterns.length > 0 || !("onRequest" in element.dataset)
          : [element, ...element.cells].some((part) => (part === element || !part.hidden) && tagsOf(part).includes(show)));
      element.toggleAttribute("hidden", !matches);
      shown += matches;
    }
    empty.hidden = shown > 0;
    form.querySelector("output").textContent = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  }

  function readUrl() {
    const parameters = new URLSearchParams(location.search);
    form.reset(); // Chromium cannot choose a radio button by an empty value.
    for (const name of fields) form.elements[name].value = parameters.get(name) ?? "";
    if (form.elements.target?.selectedIndex === -1) form.elements.target.value = "";
    apply();
  }

  function writeUrl() {
    const url = new URL(location.href);
    url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ""));
    url.hash = ""; // It would lead a shared link away from the table.
    history.replaceState(null, "", url);
  }

  form.addEventListener("input", () => {
    apply();
    writeUrl();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  // Going back restores fields after scripts have run, and within a page it loads nothing.
  for (const event of ["pageshow", "popstate"]) addEventListener(event, () => setTimeout(readUrl));
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== form.elements.q && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      form.elements.q.focus();
    }
  });
  form.hidden = false;
  readUrl();

  // A link to a filtered view shows it. A reload and Back keep the reader's own place.
  const isFiltered = [...new FormData(form).values()].some(Boolean);
  const isFresh = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  const { top, height } = table.getBoundingClientRect();
  if (isFiltered && isFresh && !location.hash && top + Math.min(height + 60, innerHeight / 2) > innerHeight) {
    form.scrollIntoView();
  }
}

// A plot has a cursor on one node, which its caption names and links to. A mouse moves it and clicks, a finger
// moves it and taps the caption, and the arrow keys move it for Enter.
function setUpPlot(figure) {
  const rows = document.getElementById("nodes").tBodies[0].rows;
  const [area, cursor] = [figure.querySelector("svg"), figure.querySelector(".cursor")];
  const link = document.createElement("a");
  let index = Number(figure.dataset.nodes);

  function point(wanted) {
    index = Math.max(0, Math.min(rows.length - 1, wanted));
    const { id, cells } = rows[index];
    const x = `${((index + 0.5) * 100) / rows.length}%`;
    Object.entries({ x1: x, x2: x, visibility: "visible" }).forEach((pair) => cursor.setAttribute(...pair));
    link.href = `#${id}`;
    link.textContent = `${index + 1} ${cells[0].querySelector("span").textContent} (${cells[1].textContent})`;
    figure.querySelector("figcaption").replaceChildren(link);
  }

  function pointAt({ clientX }) {
    const { left, width } = area.getBoundingClientRect();
    point(Math.floor(((clientX - left) / width) * rows.length));
  }

  area.addEventListener("pointermove", pointAt);
  area.addEventListener("pointerdown", pointAt);
  area.addEventListener("pointerup", ({ pointerType, button }) => pointerType === "mouse" && !button && link.click());
  figure.addEventListener("focus", () => point(index));
  figure.addEventListener("keydown", (event) => {
    const page = Math.ceil(rows.length / 20);
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
    if (event.key in moves) point(index + moves[event.key]);
    else if (event.key === "Enter" && event.target === figure) link.click();
    else return;
    event.preventDefault();
  });
  figure.tabIndex = 0;
  figure.ariaLabel = "Arrow keys choose a node, and Enter goes to it.";
}

// A filter must not hide the row that a link leads to.
function revealRow({ target }) {
  const hash = target.closest?.("a[href^='#node-']")?.hash;
  if (!hash || !document.querySelector(hash).hidden) return;
  const form = document.querySelector("form[data-filters=nodes]");
  form.reset();
  form.dispatchEvent(new Event("input"));
}

function setUpCopy(button) {
  const code = document.getElementById(button.dataset.copy) ?? button.nextElementSibling;
  const label = button.textContent;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Plain http has no clipboard access.
      code.closest("details")?.setAttribute("open", "");
      code.scrollIntoView({ block: "nearest" });
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = label), 2000);
  });
  button.hidden = false;
}

document.querySelectorAll("form[data-filters]").forEach(setUpFilters);
document.querySelectorAll("figure[data-nodes]").forEach(setUpPlot);
addEventListener("click", revealRow);
document.querySelectorAll("button[data-copy]").forEach(setUpCopy);
