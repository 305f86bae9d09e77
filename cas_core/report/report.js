
// Draws the report's figures, each when it is first shown.

const PAINTERS = {
  plot(box, { data, layout }) {
    const paper = "rgba(0,0,0,0)";
    const font = { family: getComputedStyle(box).fontFamily, color: "#1b2430", size: 12 };
    const config = { displayModeBar: false, showSendToCloud: false, showTips: false };
    Plotly.newPlot(box, data, { ...layout, font, paper_bgcolor: paper, plot_bgcolor: paper }, config);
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
