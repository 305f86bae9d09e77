// Buttons that save the page's grid of attention maps as SVG or PNG.
// The file copies the browser's own layout, so long names wrap and every script has its font.

const SVG = "http://www.w3.org/2000/svg";
const PNG_SCALE = 2;
const INK = "#1b2430", WRONG = "#c4500f"; // on white, whatever the page's theme

function add(parent, tag, attributes) {
  const element = parent.appendChild(document.createElementNS(SVG, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// The lines into which the browser broke a text node, each with its words and its box.
function linesOf(node) {
  const lines = [], range = new Range();
  for (const { segment, index } of new Intl.Segmenter().segment(node.data)) {
    range.setStart(node, index);
    range.setEnd(node, index + segment.length);
    const { left, right, top, bottom, width } = range.getBoundingClientRect(), line = lines.at(-1);
    if (!width) continue;
    if (line && (top + bottom) / 2 < line.bottom) Object.assign(line, { words: line.words + segment, right });
    else lines.push({ words: segment, left, right, top, bottom });
  }
  return lines;
}

function drawing(grid) {
  const origin = grid.getBoundingClientRect(), svg = document.createElementNS(SVG, "svg");
  const width = Math.max(...[...grid.children].map((block) => block.getBoundingClientRect().right)) - origin.left;
  svg.setAttribute("width", Math.ceil(width));
  svg.setAttribute("height", Math.ceil(origin.height));
  svg.setAttribute("font-family", "Arial, Helvetica, sans-serif");
  add(svg, "rect", { width: "100%", height: "100%", fill: "white" });
  for (const image of grid.querySelectorAll("img")) {
    const { left, top, width, height } = image.getBoundingClientRect();
    add(svg, "image", { href: image.src, x: left - origin.left, y: top - origin.top, width, height });
  }
  const texts = document.createTreeWalker(grid, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const parent = texts.currentNode.parentElement, style = getComputedStyle(parent);
    for (const { words, left, right, top, bottom } of linesOf(texts.currentNode)) {
      add(svg, "text", {
        x: left - origin.left, y: (top + bottom) / 2 - origin.top, "dominant-baseline": "central",
        // The file lacks the page's font, so each line is fitted to the room that it had.
        textLength: right - left, lengthAdjust: "spacingAndGlyphs",
        "font-size": style.fontSize, "font-weight": style.fontWeight,
        fill: parent.closest(".wrong") ? WRONG : INK,
      }).textContent = words;
    }
  }
  return new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
}

async function asPng(svg) {
  const image = Object.assign(new Image(), { src: URL.createObjectURL(svg) });
  await image.decode();
  const canvas = new OffscreenCanvas(PNG_SCALE * image.width, PNG_SCALE * image.height);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

export default function ({ parentElement, data: name }) {
  for (const button of parentElement.querySelectorAll("button")) {
    button.onclick = async () => {
      const svg = drawing(document.querySelector(".cas-maps"));
      const href = URL.createObjectURL(button.value === "png" ? await asPng(svg) : svg);
      Object.assign(document.createElement("a"), { href, download: `${name}.${button.value}` }).click();
    };
  }
}
