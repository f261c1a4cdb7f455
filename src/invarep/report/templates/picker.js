"use strict";
// Every point's figures are in the page already. Choosing one only shows it and hides the rest.
const dial = document.getElementById("dial");
const last = Number(dial.max);
// The dial runs the way the plot does.
const turned = (place) => ("rightwards" in dial.dataset ? place : last - place);

function show(place) {
  for (const block of document.querySelectorAll("[data-point]")) {
    block.hidden = Number(block.dataset.point) !== place;
  }
  for (const mark of document.querySelectorAll("[data-place]")) {
    mark.classList.toggle("chosen", Number(mark.dataset.place) === place);
  }
  const heading = document.querySelector(".point:not([hidden]) h3");
  dial.value = turned(place);
  dial.setAttribute("aria-valuetext", `${heading.textContent}: ${heading.dataset.summary}`);
}

// The finding above changes in length, which must not move what is under the reader's pointer.
function choose(place, anchor) {
  const before = anchor.getBoundingClientRect().top;
  show(place);
  window.scrollBy(0, anchor.getBoundingClientRect().top - before);
}

// The dots can be closer together than a finger is wide, so the nearest one takes the click.
for (const chart of document.querySelectorAll(".chart:has(.mark)")) {
  const marks = Array.from(chart.querySelectorAll(".mark"));
  chart.style.cursor = "pointer";
  chart.addEventListener("click", (event) => {
    const distances = marks.map((mark) => {
      const { x, y, width, height } = mark.getBoundingClientRect();
      return Math.hypot(x + width / 2 - event.clientX, y + height / 2 - event.clientY);
    });
    choose(Number(marks[distances.indexOf(Math.min(...distances))].dataset.place), chart);
    dial.focus({ preventScroll: true });
  });
}

dial.addEventListener("input", () => choose(turned(dial.valueAsNumber), dial));
dial.closest(".picker").hidden = last === 0;
show(Number(dial.dataset.chosen));
