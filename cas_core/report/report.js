
// Draws the report's figures, each when it is first shown.

const LETTER_HEIGHT = 930; // in pixels, within the margins and with some to spare. A4 is taller

const PAINTERS = {
  plot(box, { data, layout }) {
    const paper = "#fff";
    const font = { family: getComputedStyle(box).fontFamily, color: "#1b2430", size: 12 };
    const look = { font, paper_bgcolor: paper, plot_bgcolor: paper, modebar: { bgcolor: paper } };
    Plotly.newPlot(box, data, { ...layout, ...look }, plotConfig(box.dataset.name));
  },
  graph(box, scene) {
    const view = new CircuitView(box, (selected) => view.show({ ...view.scene, selected }));
    view.show(scene);
  },
};

function drawShown() {
  for (const box of document.querySelectorAll("[data-drawing]")) {
    if (box.closest("[hidden]")) continue;
    const drawing = JSON.parse(box.dataset.drawing);
    delete box.dataset.drawing;
    PAINTERS[box.className](box, drawing);
  }
}

for (const menu of document.querySelectorAll(".switch select")) {
  menu.selectedIndex = 0; // a browser restores the choice on reloading, but not the panel
  menu.onchange = () => {
    const panels = menu.closest(".switch").querySelectorAll(":scope > div");
    panels.forEach((panel, index) => (panel.hidden = index !== menu.selectedIndex));
    drawShown();
  };
}
drawShown();

// However many warnings it has, the opening shrinks to one page: report.css gives it this zoom.
addEventListener("beforeprint", () => {
  const opening = document.querySelector(".opening");
  opening.style.width = "var(--printed-width)";
  opening.style.setProperty("--fit", LETTER_HEIGHT / opening.offsetHeight);
  opening.style.width = "";
});
