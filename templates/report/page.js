"use strict";
const table = document.querySelector("#layers table");
const headings = [...table.tHead.rows[0].cells];
const collator = new Intl.Collator(undefined, { numeric: true });

// Numbers sort with the largest first, since that is what one looks for. Empty cells always come last.
function sortBy(heading) {
  const isNumber = heading.classList.contains("number");
  const present = heading.getAttribute("aria-sort");
  const descending = present ? present === "ascending" : isNumber;
  const compare = (a, b) => (isNumber ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent));
  const cells = [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex]);
  cells.sort((a, b) => !a.textContent - !b.textContent || compare(a, b) * (descending ? -1 : 1));
  table.tBodies[0].append(...cells.map((cell) => cell.parentElement));
  headings.forEach((each) => each.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
}
headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));

// The addresses stay in view while a long model scrolls.
const arena = document.querySelector("#arena");
arena.addEventListener("scroll", () => {
  arena.querySelectorAll(".axis").forEach((axis) => axis.setAttribute("transform", `translate(${arena.scrollLeft} 0)`));
});
