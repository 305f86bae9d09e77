// Passes on the clicks of the Plotly chart beside it, and frames its chosen cell.
// Streamlit's own selection gets no clicks from a heatmap, and it draws a changed figure from
// scratch: a frame inside the figure would make each click slow, and lose the zoom.
export default function ({ parentElement, data: { framed }, setTriggerValue }) {
  parentElement.stop?.();
  const container = parentElement.host.closest('[class*="st-key-chart-"]');
  if (!container) return;
  const handlers = {
    plotly_click: ({ points: [point] }) =>
      setTriggerValue("point", [point.x, point.y, point.customdata ?? null]),
    plotly_afterplot: frame,
  };
  let plot;

  function frame() {
    const { xaxis, yaxis } = plot?._fullLayout ?? {};
    const spans = framed && xaxis?.l2p && [span(xaxis, framed[0]), span(yaxis, framed[1])];
    container.toggleAttribute("data-framed", Boolean(spans?.every(Boolean)));
    if (!container.hasAttribute("data-framed")) return;
    const [[left, width], [top, height]] = spans;
    for (const [name, pixels] of Object.entries({ left, top, width, height })) {
      container.style.setProperty(`--frame-${name}`, `${pixels}px`);
    }
  }

  function listen(next) {
    for (const [event, handler] of Object.entries(handlers)) {
      plot?.removeListener?.(event, handler);
      next?.on(event, handler);
    }
    plot = next;
  }

  // The chart is drawn later than this runs, and anew whenever its figure changes.
  function find() {
    const current = container.querySelector(".js-plotly-plot");
    if (current === plot || !current?.on) return;
    listen(current);
    frame();
  }

  const observer = new MutationObserver(find);
  observer.observe(container, { childList: true, subtree: true });
  find();
  return (parentElement.stop = () => (observer.disconnect(), listen(undefined)));
}

// Where a cell starts along an axis and how long it is, or null if it is zoomed out of view.
function span(axis, index) {
  const [a, b] = [axis.l2p(index - 0.5), axis.l2p(index + 0.5)];
  const middle = (a + b) / 2;
  return middle < 0 || middle > axis._length ? null : [axis._offset + Math.min(a, b), Math.abs(b - a)];
}
