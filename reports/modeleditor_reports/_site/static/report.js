// Filters and copy buttons. The pages are complete without them.
"use strict";

// A form filters one table by search words, a tag and a target, and mirrors its state in the URL.
// Tags sit on a row, or on its cells where each target has a column.
function setUpFilters(form) {
  const table = document.getElementById(form.dataset.filters);
  const columns = [...table.querySelectorAll("th[data-column]")];
  const tagsOf = (element) => (element.dataset.tags ?? "").split(" ");
  const rows = [...table.tBodies[0].rows].map((element) => ({
    element,
    text: (element.dataset.name ?? element.textContent).toLowerCase(),
  }));
  const fields = ["q", "show", "target"].filter((name) => form.elements[name]);
  const empty = Object.assign(document.createElement("p"), { className: "empty", textContent: "Nothing matches." });
  table.after(empty);

  function apply() {
    const { q = "", show = "", target = "" } = Object.fromEntries(new FormData(form));
    const words = q.toLowerCase().split(/\s+/).filter(Boolean);
    const isHidden = (column) => target !== "" && column.dataset.column !== target;
    columns.forEach((column) => column.toggleAttribute("hidden", isHidden(column)));
    let shown = 0;
    for (const { element, text } of rows) {
      columns.forEach((column) => element.cells[column.cellIndex].toggleAttribute("hidden", column.hidden));
      const tagged = [element, ...[...element.cells].filter((cell) => !cell.hidden)];
      const matches =
        words.every((word) => text.includes(word)) &&
        (target === "" || (element.dataset.target ?? target) === target) &&
        (show === ""
          ? words.length > 0 || !("onRequest" in element.dataset)
          : tagged.some((part) => tagsOf(part).includes(show)));
      element.toggleAttribute("hidden", !matches);
      shown += matches;
    }
    empty.hidden = shown > 0;
    form.querySelector("output").textContent = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  }

  function readUrl() {
    const parameters = new URLSearchParams(location.search);
    for (const name of fields) form.elements[name].value = parameters.get(name) ?? "";
    if (form.elements.target?.selectedIndex === -1) form.elements.target.value = "";
    apply();
  }

  function writeUrl() {
    const url = new URL(location.href);
    url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ""));
    history.replaceState(null, "", url);
  }

  form.addEventListener("input", () => {
    apply();
    writeUrl();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("pageshow", readUrl); // Going back restores fields after scripts have run.
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== form.elements.q && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      form.elements.q.focus();
    }
  });
  form.hidden = false;
  readUrl();
}

function setUpCopy(button) {
  const code = button.nextElementSibling;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Plain http has no clipboard access.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  button.hidden = false;
}

document.querySelectorAll("form[data-filters]").forEach(setUpFilters);
document.querySelectorAll("button[data-copy]").forEach(setUpCopy);
