// Passes on the clicks of a Plotly chart. Streamlit's own selection gets none from a heatmap.
export default function ({ data: containerClass, setTriggerValue }) {
  const report = ({ points: [point] }) =>
    setTriggerValue("point", [point.x, point.y, point.customdata ?? null]);

  // A chart is drawn later than this runs, and anew when it changes: so listen at the last moment.
  const listen = ({ target }) => {
    const plot = target.closest?.(`.${CSS.escape(containerClass)} .js-plotly-plot`);
    if (!plot?.on) return;
    if (plot.reportClick) plot.removeListener("plotly_click", plot.reportClick);
    plot.on("plotly_click", (plot.reportClick = report));
  };
  document.addEventListener("pointerdown", listen, true);
  return () => document.removeEventListener("pointerdown", listen, true);
}
