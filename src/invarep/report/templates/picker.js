"use strict";
// Every point's figures are in the page already. Choosing one only shows it and hides the rest.
const dial = document.getElementById("dial");
const panels = document.querySelectorAll(".point");
const last = panels.length - 1; // the dial runs from the strictest point, as the plot does

function show(place) {
  panels.forEach((panel, i) => (panel.hidden = i !== place));
  for (const mark of document.querySelectorAll(".mark")) {
    mark.classList.toggle("chosen", Number(mark.dataset.point) === place);
  }
  dial.value = last - place;
  dial.setAttribute("aria-valuetext", panels[place].dataset.summary);
}

// The dots can be closer together than a finger is wide, so the nearest one takes the click.
for (const chart of document.querySelectorAll("#frontier .chart")) {
  chart.style.cursor = "pointer";
  chart.addEventListener("click", (event) => {
    const distances = Array.from(chart.querySelectorAll(".mark"), (mark) => {
      const { x, y, width, height } = mark.getBoundingClientRect();
      return Math.hypot(x + width / 2 - event.clientX, y + height / 2 - event.clientY);
    });
    show(distances.indexOf(Math.min(...distances)));
    dial.focus({ preventScroll: true });
  });
}

dial.addEventListener("input", () => show(last - dial.valueAsNumber));
dial.closest(".picker").hidden = last === 0;
show(last - dial.valueAsNumber);
