// The slide in OpenSeadragon, with the map, the outlines and a scale bar drawn over it.
"use strict";

// The second is from Okabe and Ito's colours, which also differ in lightness.
const PALETTES = {
  usual: { high: "#ff0000", moderate: "#ffdc00", outline: "#00a843" },
  colourBlind: { high: "#0050b2", moderate: "#f0e442", outline: "#000000" },
};
// As in the map's pixels.
const MODERATE = 1, HIGH = 2, UNANALYSED = 4;
const NUMBERED_LESIONS = 200;

const element = (id) => document.getElementById(id);
const scene = JSON.parse(element("viewer").dataset.scene);
const url = (path) => `/slides/${scene.slide}/${path}?analysis=${scene.analysis}`;
const widthUm = scene.size[0] * scene.mpp;

const viewer = OpenSeadragon({
  element: element("viewer"),
  drawer: "canvas",
  showNavigationControl: false,
  immediateRender: true,
  maxZoomPixelRatio: 3,
  animationTime: 0.5,
  gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
  tileSources: {
    width: scene.size[0],
    height: scene.size[1],
    tileSize: scene.tile,
    maxLevel: scene.levels - 1,
    getTileUrl: (level, x, y) => url(`tiles/${scene.levels - 1 - level}/${x}/${y}`),
  },
});
viewer.addHandler("tile-load-failed", () => tell("A part of the slide could not be shown."));
element("zoom-in").onclick = () => viewer.viewport.zoomBy(2).applyConstraints();
element("zoom-out").onclick = () => viewer.viewport.zoomBy(0.5).applyConstraints();
element("zoom-home").onclick = () => viewer.viewport.goHome();

function placement() {
  const at = (x) => viewer.viewport.pixelFromPoint(new OpenSeadragon.Point(x, 0), true);
  return { corner: at(0), pxPerUm: (at(1).x - at(0).x) / widthUm };
}

function drawScaleBar({ pxPerUm }) {
  const power = 10 ** Math.floor(Math.log10(120 / pxPerUm));
  const um = [5, 2, 1].map((step) => step * power).find((length) => length * pxPerUm <= 120);
  const bar = element("scale").firstElementChild;
  bar.style.width = `${um * pxPerUm}px`;
  bar.textContent = um >= 1000 ? `${um / 1000} mm` : `${um} µm`;
}
viewer.addHandler("update-viewport", () => drawScaleBar(placement()));

function canvasOf(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height });
}

function hatching(context) {
  const pen = canvasOf(8, 8).getContext("2d");
  pen.strokeStyle = "#222";
  pen.lineWidth = 1.5;
  pen.stroke(new Path2D("M-2 10L10 -2M-2 2L2 -2M6 10L10 6"));
  return context.createPattern(pen.canvas, "repeat");
}

async function showMap() {
  const image = Object.assign(new Image(), { src: url("regions") });
  await image.decode();
  const reader = canvasOf(image.width, image.height).getContext("2d");
  reader.drawImage(image, 0, 0);
  const cells = reader.getImageData(0, 0, image.width, image.height).data;

  // The map's bits are the upper ones, so that noise against fingerprinting cannot change them.
  function layer(colours) {
    const pixels = new ImageData(image.width, image.height);
    for (const [bit, colour] of Object.entries(colours)) {
      const rgba = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16)).concat(255);
      for (let at = 0; at < cells.length; at += 4) if ((cells[at] >> 5) & bit) pixels.data.set(rgba, at);
    }
    const canvas = canvasOf(image.width, image.height);
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    return canvas;
  }

  const canvas = Object.assign(document.createElement("canvas"), { id: "map" });
  viewer.canvas.append(canvas);
  const context = canvas.getContext("2d"), hatch = hatching(context);
  const unanalysed = layer({ [UNANALYSED]: "#000000" });
  const outlines = scene.lesions.map((rings) => new Path2D(rings.map((ring) => `M${ring.join(" ")}Z`).join("")));
  let palette, regions;

  function draw() {
    const ratio = devicePixelRatio, { corner, pxPerUm } = placement();
    Object.assign(canvas, { width: canvas.clientWidth * ratio, height: canvas.clientHeight * ratio });
    if (!element("show-map").checked) return;
    const inUm = () => context.setTransform(pxPerUm * ratio, 0, 0, pxPerUm * ratio, corner.x * ratio, corner.y * ratio);
    const onScreen = () => context.setTransform(ratio, 0, 0, ratio, 0, 0);
    const cover = (source) => context.drawImage(source, 0, 0, image.width * scene.cell_um[0], image.height * scene.cell_um[1]);
    context.imageSmoothingEnabled = false;

    inUm();
    cover(unanalysed);
    onScreen();
    Object.assign(context, { globalCompositeOperation: "source-in", fillStyle: hatch, globalAlpha: 0.75 });
    context.fillRect(0, 0, canvas.clientWidth, canvas.clientHeight);

    inUm();
    Object.assign(context, { globalCompositeOperation: "source-over", globalAlpha: element("opacity").value });
    cover(regions);

    const verdicts = JSON.parse(element("lesions")?.dataset.verdicts ?? "{}");
    Object.assign(context, { globalAlpha: 1, strokeStyle: palette.outline, lineWidth: 2 / pxPerUm });
    outlines.forEach((outline, at) => {
      const isRejected = [verdicts[0], verdicts[at + 1]].includes("rejected");
      context.setLineDash(isRejected ? [3 / pxPerUm, 4 / pxPerUm] : []);
      context.stroke(outline);
    });

    onScreen();
    Object.assign(context, { font: "600 11px system-ui", textAlign: "center", textBaseline: "middle" });
    scene.lesions.slice(0, NUMBERED_LESIONS).forEach(([ring], at) => {
      const [xUm, yUm] = ring.reduce((top, point) => (point[1] < top[1] ? point : top));
      const x = corner.x + xUm * pxPerUm, y = corner.y + yUm * pxPerUm - 10;
      // Numbers would bury specks until one zooms in on them.
      if (at >= 10 && Math.max(...boundsOf(ring).slice(2)) * pxPerUm < 30) return;
      context.fillStyle = "#1d2130";
      context.fill(new Path2D(`M${x - 9} ${y}a9 9 0 1 0 18 0a9 9 0 1 0 -18 0`));
      context.fillStyle = "#fff";
      context.fillText(at + 1, x, y + 0.5);
    });
  }

  function choosePalette() {
    localStorage.colourBlind = element("colour-blind").checked;
    palette = PALETTES[element("colour-blind").checked ? "colourBlind" : "usual"];
    for (const [name, colour] of Object.entries(palette)) document.body.style.setProperty(`--${name}`, colour);
    regions = layer({ [MODERATE]: palette.moderate, [HIGH]: palette.high });
    draw();
  }

  element("colour-blind").checked = localStorage.colourBlind === "true";
  element("colour-blind").onchange = choosePalette;
  element("show-map").onchange = element("opacity").oninput = draw;
  document.addEventListener("refreshed", draw);
  viewer.addHandler("update-viewport", draw);
  choosePalette();
}

function boundsOf(ring) {
  const [xs, ys] = [0, 1].map((axis) => ring.map((point) => point[axis]));
  const [left, top] = [xs, ys].map((values) => values.reduce((a, b) => Math.min(a, b)));
  const [right, bottom] = [xs, ys].map((values) => values.reduce((a, b) => Math.max(a, b)));
  return [left, top, right - left, bottom - top];
}

document.addEventListener("click", ({ target }) => {
  const number = target.closest("[data-lesion]")?.dataset.lesion;
  if (!number || !scene.lesions) return;
  const [left, top, width, height] = boundsOf(scene.lesions[number - 1][0]);
  const margin = 0.2 * Math.max(width, height);
  const box = [left - margin, top - margin, width + 2 * margin, height + 2 * margin];
  viewer.viewport.fitBoundsWithConstraints(new OpenSeadragon.Rect(...box.map((um) => um / widthUm)));
});

if (scene.cell_um) {
  viewer.addOnceHandler("open", () => showMap().catch(() => tell("The map could not be shown.")));
}
