// How Plotly behaves on a page and in the report. `name` names the files that a chart downloads as.
function plotConfig(name, tools = []) {
  const saver = (format, scale) => ({
    name: format,
    title: `Download as ${format.toUpperCase()}`,
    icon: {
      svg: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 26 16" style="width:1.65em">
        <text x="13" y="12" text-anchor="middle" font-size="11" font-weight="600" fill="#737e8f">
        ${format.toUpperCase()}</text></svg>`,
    },
    click({ data, layout, clientWidth: width, clientHeight: height }) {
      // The file lacks the page's own font, so it is laid out in one that every machine has.
      const font = { ...layout.font, family: "Arial, Helvetica, sans-serif" };
      const options = { format, scale, width, height, filename: name };
      Plotly.downloadImage({ data, layout: { ...layout, font } }, options);
    },
  });
  const modeBarButtons = [[saver("png", 2), saver("svg", 1), ...tools]];
  return { modeBarButtons, displaylogo: false, showSendToCloud: false, showTips: false };
}
