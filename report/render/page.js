// Sorts and filters the tables. It only moves and hides rows, and never writes markup.
"use strict";

const collator = new Intl.Collator("en", { numeric: true });

function compare(a, b) {
  return "n" in a.dataset ? a.dataset.n - b.dataset.n : collator.compare(a.textContent, b.textContent);
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const column = header.cellIndex;

  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
}

function filterBy(query) {
  const words = query.toLowerCase().split(/\s+/);

  for (const row of document.querySelectorAll("tbody tr")) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();

    row.hidden = !words.every((word) => text.includes(word));
  }
}

for (const header of document.querySelectorAll("th")) header.addEventListener("click", () => sortBy(header));
document.querySelector("input").addEventListener("input", (event) => filterBy(event.target.value));
for (const console of document.querySelectorAll("pre")) console.scrollTop = console.scrollHeight;
