// The viewer. It paints labels over their original, and Bokeh pans and zooms the result.
// A picture is a list of patches: an overview of a plane, and finer windows that lie on it.
const viewer = { row: null, picture: null, plane: 0, plot: null, source: null, asked: 0 };

async function load(row, window = []) {
  let picture = data.pictures[row];
  if (data.served) {
    const query = new URLSearchParams([...new URLSearchParams(location.search), ["row", row], ...window]);
    const gone = { note: "ebem view has stopped; start it again", patches: [] };
    picture = await fetch(`picture?${query}`).then((reply) => reply.json()).catch(() => gone);
  }
  if (!picture) return { note: "this file holds no picture of it; ebem view shows every input", patches: [] };
  const unpack = async (patch) => ({
    ...patch,
    labels: new Uint32Array(await inflate(patch.labels).arrayBuffer()),
    original: patch.original && await createImageBitmap(
      new Blob([Uint8Array.from(atob(patch.original.split(",")[1]), (c) => c.charCodeAt(0))])),
  });
  return { ...picture, patches: await Promise.all(picture.patches.map(unpack)) };
}

// The classes of one picture, each with its label numbers and its share there.
function classesOf(picture, row) {
  return picture.legend?.map((label) => ({ ...label, numbers: [label.number] })) ?? classes.map((c) => ({
    ...c,
    numbers: c.members.map((i) => data.labels[i].number),
    share: c.members.reduce((total, i) => total + inputs.shares[i][row], 0),
  }));
}

function paint(patch, legend, { scale, opacity, outlines, mean }) {
  const [rows, columns] = patch.shape, [height, width] = patch.shape.map((n) => Math.ceil(n * scale));
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.imageSmoothingEnabled = scale < 1;
  if (patch.original) context.drawImage(patch.original, 0, 0, width, height);
  const image = context.getImageData(0, 0, width, height), pixels = image.data, colours = [];
  for (const c of legend) {
    const rgb = [1, 3, 5].map((at) => parseInt(((mean && c.mean) || c.colour).substr(at, 2), 16));
    for (const number of c.numbers) colours[number] = rgb;
  }
  const unlisted = (n) => (n ? [(n * 97) % 256, (n * 57) % 256, (n * 181) % 256] : null);
  const colourAt = (y, x) => {
    const number = patch.labels[Math.floor((y * rows) / height) * columns + Math.floor((x * columns) / width)];
    return (colours[number] ??= unlisted(number));
  };
  const line = scale >= 4 ? 2 : 1; // A line of one pixel may be skipped when Bokeh shrinks it.
  for (let y = 0, at = 0; y < height; y++) {
    for (let x = 0; x < width; x++, at += 4) {
      const colour = colourAt(y, x);
      const edge = outlines &&
        (colour !== colourAt(Math.max(y - line, 0), x) || colour !== colourAt(y, Math.max(x - line, 0)));
      if (edge) pixels.set([255, 255, 0, 255], at);
      if (edge || !colour) continue;
      const weight = patch.original ? opacity : 1;
      for (let i = 0; i < 3; i++) pixels[at + i] += weight * (colour[i] - pixels[at + i]);
      pixels[at + 3] = 255;
    }
  }
  return image;
}

// The table's button for a row: its name, and thumbnails that are painted when they come into sight.
function opener(row, name) {
  const thumbnails = element("span", { className: data.served || row in data.pictures ? "thumbnails" : "" });
  const watcher = new IntersectionObserver(async (changes) => {
    if (!changes.at(-1).isIntersecting) return;
    watcher.disconnect();
    const picture = await load(row);
    const patch = picture.patches[0];
    for (const opacity of patch?.original ? [0, 1] : patch ? [1] : []) {
      const image = paint(patch, classesOf(picture, row), { scale: 160 / Math.max(...patch.shape), opacity });
      const canvas = element("canvas", { width: image.width, height: image.height });
      thumbnails.appendChild(canvas).getContext("2d").putImageData(image, 0, 0);
    }
  }, { root: $("inputs").querySelector(".scroll"), rootMargin: "300px" });
  watcher.observe(thumbnails);
  return element("button", { className: "opener", onclick: () => openViewer(row) }, thumbnails, element("span", {}, name));
}

function draw() {
  const legend = classesOf(viewer.picture, viewer.row), patches = shownPatches();
  const style = { opacity: $("opacity").value / 100, outlines: $("outlines").checked, mean: $("mean").checked };
  const { Uint32NDArray } = Bokeh.require("core/util/ndarray");
  const image = patches.map((patch) => {
    // Small pictures are enlarged first, so that an outline is thinner than a pixel.
    const scale = style.outlines ? Math.ceil(1400 / Math.max(...patch.shape)) : 1;
    const { data: pixels, height, width } = paint(patch, legend, { ...style, scale });
    return new Uint32NDArray(pixels.buffer, [height, width]);
  });
  const side = (of) => patches.map(({ box }) => of(...box));
  viewer.source.data = {
    image, y: side((top) => top), x: side((_, left) => left),
    dh: side((top, _, bottom) => bottom - top), dw: side((_, left, __, right) => right - left),
  };
  $("where").value = patches[0]?.where ?? "";
  $("note").textContent = viewer.picture.note ? `Not shown in full: ${viewer.picture.note}.` : "";
  $("key").replaceChildren(...legend.filter((c) => c.share > 0).map((c) =>
    element("li", {}, swatch((style.mean && c.mean) || c.colour), `${c.name} ${percent(c.share)}`)));
}

const shownPatches = () => viewer.picture.patches.filter((patch) => patch.plane === viewer.plane);
const inSight = ({ x_range: x, y_range: y }) => [y.end, x.start, y.start, x.end];

// Fit a box of the image into the frame, and keep the pixels' true proportions.
function lookAt([top, left, bottom, right], zoom = 1) {
  const { clientWidth: width, clientHeight: height } = $("frame"), aspect = viewer.picture.aspect ?? 1;
  const size = Math.max((right - left) / width, ((bottom - top) * aspect) / height) / zoom / 2;
  const [x, y] = [(left + right) / 2, (top + bottom) / 2];
  viewer.plot.x_range.setv({ start: x - size * width, end: x + size * width });
  viewer.plot.y_range.setv({ start: y + (size * height) / aspect, end: y - (size * height) / aspect });
}

// With a server, fetch what is in sight at the screen's resolution, once the view is at rest.
async function refine() {
  const asked = ++viewer.asked, { shape, patches } = viewer.picture;
  await new Promise((resume) => setTimeout(resume, 150));
  const box = inSight(viewer.plot).map((v, i) => Math.max(0, Math.min(shape?.[i % 2], Math[i < 2 ? "floor" : "ceil"](v))));
  if (asked !== viewer.asked || !(box[0] < box[2] && box[1] < box[3])) return;
  const plane = Number($("plane").value), side = Math.min(2048, 2 * $("frame").clientWidth);
  const overview = plane === viewer.plane ? { patches } : await load(viewer.row, [["plane", plane]]);
  const finer = await load(viewer.row, [["plane", plane], ["side", side], ...box.map((v) => ["box", v])]);
  if (asked !== viewer.asked) return;
  Object.assign(viewer.picture, { note: finer.note, patches: [...overview.patches.slice(0, 1), ...finer.patches] });
  viewer.plane = plane;
  draw();
}

async function openViewer(row) {
  const asked = ++viewer.asked, picture = await load(row);
  if (asked !== viewer.asked) return;
  if (!$("viewer").open) $("viewer").showModal();
  Object.assign(viewer, { row, picture, plane: picture.patches[0]?.plane ?? 0 });
  await (viewer.ready ??= startBokeh());
  const planes = [...new Set(picture.patches.map((patch) => patch.plane))].sort((a, b) => a - b);
  const last = (data.served ? picture.planes ?? 1 : planes.length) - 1;
  Object.assign($("plane"), { max: last, value: data.served ? viewer.plane : planes.indexOf(viewer.plane) });
  $("plane").parentElement.hidden = last < 1;
  $("plane").oninput = data.served ? refine : () => { viewer.plane = planes[$("plane").value]; draw(); };
  $("name").textContent = inputs.names[row];
  const reduced = !data.served && picture.patches[0]?.shape[1] < picture.shape?.[1];
  $("size").textContent = `${picture.size ?? ""}${reduced ? ", reduced in this file" : ""}`;
  const details = shownPatches().slice(1).map(({ box }, i) => element("button", { onclick: () => lookAt(box) }, `Detail ${i + 1}`));
  $("details").replaceChildren(...details);
  draw();
  $("whole").click();
}

async function startBokeh() {
  Bokeh.logger.set_level("warn");
  await Bokeh.embed.embed_item(data.figure, "frame");
  [viewer.plot, viewer.source] = ["plot", "patches"].map((name) => Bokeh.documents[0].get_model_by_name(name));
  if (data.served) viewer.plot.y_range.change.connect(refine), viewer.plot.x_range.change.connect(refine);
  new ResizeObserver(() => $("viewer").open && lookAt(inSight(viewer.plot))).observe($("frame"));
}

function step(by) {
  const rows = table.rows.filter((row) => row < inputs.done);
  openViewer(rows.at((rows.indexOf(viewer.row) + by) % rows.length));
}

for (const id of ["opacity", "outlines", "mean"]) $(id).oninput = draw;
$("whole").onclick = () => lookAt([0, 0, ...(viewer.picture.shape ?? [1, 1])]);
$("closer").onclick = () => lookAt(inSight(viewer.plot), 2);
$("farther").onclick = () => lookAt(inSight(viewer.plot), 1 / 2);
$("previous").onclick = () => step(-1);
$("next").onclick = () => step(1);
$("close").onclick = () => $("viewer").close();
