// Draws each canvas that has a data-nightly, data-noise or data-map attribute with Chart.js.
// Colours come from the style sheet. `openNight` is defined in pages.js.
const LABEL_HEIGHT_PX = 12;
const LABELLED_PEAK_COUNT = 5;
const MAX_MAP_LABELS = 40;
const MAX_LARGE_MARKERS = 79;
const MAP_MARGIN_FACTOR = 1.35;
const MIN_MAP_SPAN_DEG = 0.02;
const KM_PER_DEGREE = 111.2;
const SCALE_BAR_PX = 70; // before its distance is rounded

function getColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function formatRate(rate) {
  return rate.toFixed(rate >= 10 ? 0 : 1);
}

function createDateAxis() {
  return { grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 22 } };
}

function createHatchPattern(ctx) {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const tileContext = Object.assign(tile.getContext("2d"), { strokeStyle: getColor("muted"), globalAlpha: 0.35 });
  tileContext.stroke(new Path2D("M0 6L6 0"));
  return ctx.createPattern(tile, "repeat");
}

// Draws each label at the first of its `candidateYs` that overlaps no earlier label, or not at all.
function drawLabels(ctx, labels) {
  Object.assign(ctx, { font: `600 11px ${Chart.defaults.font.family}`, textAlign: "center", fillStyle: getColor("text") });
  Object.assign(ctx, { strokeStyle: getColor("surface"), lineWidth: 3, lineJoin: "round" });
  const boxes = [];
  for (const { text, x, candidateYs } of labels) {
    const halfWidth = ctx.measureText(text).width / 2 + 2;
    const centerX = Math.min(Math.max(x, halfWidth), ctx.canvas.clientWidth - halfWidth);
    const isOverlapping = (box, y) =>
      Math.abs(box.y - y) <= LABEL_HEIGHT_PX && Math.abs(box.centerX - centerX) <= box.halfWidth + halfWidth;
    const y = candidateYs.find((candidateY) => !boxes.some((box) => isOverlapping(box, candidateY)));
    if (y === undefined) continue;
    boxes.push({ centerX, y, halfWidth });
    ctx.strokeText(text, centerX, y);
    ctx.fillText(text, centerX, y);
  }
}

function hatchUnratedNights({ ctx, chartArea }, rates) {
  const nightWidth = chartArea.width / rates.length;
  ctx.fillStyle = createHatchPattern(ctx);
  for (const [index, rate] of rates.entries()) {
    if (rate === null) ctx.fillRect(chartArea.left + index * nightWidth, chartArea.top, nightWidth, chartArea.height);
  }
}

function drawIntervals({ ctx, scales: { x, y } }, intervals) {
  ctx.fillStyle = getColor("muted");
  for (const [index, [low, high]] of intervals.entries()) {
    if (high === null) continue;
    const top = y.getPixelForValue(high);
    ctx.fillRect(x.getPixelForValue(index) - 0.5, top, 1, y.getPixelForValue(low) - top);
  }
}

function drawPeakLabels({ ctx, scales: { x, y } }, { rates, intervals }) {
  const peaks = [...rates.entries()].filter(([, rate]) => rate).sort((first, second) => second[1] - first[1]);
  const labels = peaks.slice(0, LABELLED_PEAK_COUNT).map(([index, rate]) => ({
    text: formatRate(rate),
    x: x.getPixelForValue(index),
    candidateYs: [y.getPixelForValue(intervals?.[index][1] ?? rate) - 5],
  }));
  drawLabels(ctx, labels);
}

// `data` is the result of `build_nightly_chart` in plots.py.
function configureNightlyChart(data, canvas) {
  const intervals = data.intervals ?? [];
  const annotations = {
    id: "annotations",
    beforeDatasetsDraw: (chart) => hatchUnratedNights(chart, data.rates),
    afterDatasetsDraw(chart) {
      chart.ctx.save();
      drawIntervals(chart, intervals);
      drawPeakLabels(chart, data);
      chart.ctx.restore();
    },
  };
  const datasets = [
    { label: String(data.name), data: data.rates, backgroundColor: getColor("heat"), categoryPercentage: 1, barPercentage: 0.84, order: 1 },
  ];
  if (data.other) {
    datasets.push({ type: "line", label: String(data.other.name), data: data.other.rates, borderColor: getColor("low"), borderWidth: 1.5, pointRadius: 0 });
  }
  const maxUpperBound = Math.max(0, ...intervals.map(([, high]) => high));
  return {
    type: "bar",
    data: { labels: data.labels, datasets },
    plugins: [annotations],
    options: {
      layout: { padding: { top: 16 } },
      interaction: { mode: "index", intersect: false },
      scales: { x: createDateAxis(), y: { min: 0, suggestedMax: maxUpperBound, ticks: { maxTicksLimit: 5 } } },
      onClick(_event, [bar]) {
        if (bar) openNight(canvas, data.first, bar.index);
      },
    },
  };
}

// `rows` has the low and the high band's level for each night.
function createBandDatasets(name, rows, options) {
  return ["low", "high"].map((band, bandIndex) => ({
    label: `${band} ${name}`,
    data: rows.map((levels) => levels[bandIndex]),
    borderColor: getColor(band),
    backgroundColor: getColor(band),
    ...options,
  }));
}

// `data.floors`, and `data.calls` if there is one, have a row for each of `data.labels`.
function configureNoiseChart(data) {
  const datasets = createBandDatasets("noise", data.floors, data.calls ? { pointRadius: 0, borderWidth: 1.5 } : {});
  if (data.calls) datasets.push(...createBandDatasets("calls", data.calls, { showLine: false, pointRadius: 2 }));
  return {
    type: "line",
    data: { labels: data.labels, datasets },
    options: {
      interaction: { mode: "index", intersect: false },
      scales: { x: createDateAxis(), y: { grace: 4, ticks: { maxTicksLimit: 6 } } },
    },
  };
}

function computeExtent(values) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  return { center: (min + max) / 2, span: max - min };
}

function createDegreeAxis(center, span, positiveSuffix, negativeSuffix) {
  const formatTick = (value) => `${Number(Math.abs(value).toFixed(3))}°${value < 0 ? negativeSuffix : positiveSuffix}`;
  return {
    min: center - span / 2,
    max: center + span / 2,
    border: { display: false },
    grid: { drawTicks: false },
    ticks: { mirror: true, includeBounds: false, maxTicksLimit: 5, maxRotation: 0, font: { size: 10 }, callback: formatTick },
  };
}

// Returns axes on which north is up and a kilometre has the same length in both directions.
function createMapScales(markers, { clientWidth: width, clientHeight: height }) {
  const longitudes = computeExtent(markers.map((marker) => marker.longitude));
  const latitudes = computeExtent(markers.map((marker) => marker.latitude));
  const longitudeScale = Math.max(0.05, Math.cos((latitudes.center * Math.PI) / 180));
  const degreesPerPixel =
    MAP_MARGIN_FACTOR * Math.max((longitudes.span * longitudeScale) / width, latitudes.span / height, MIN_MAP_SPAN_DEG / height);
  return {
    x: createDegreeAxis(longitudes.center, (degreesPerPixel * width) / longitudeScale, "E", "W"),
    y: createDegreeAxis(latitudes.center, degreesPerPixel * height, "N", "S"),
  };
}

// Draws the scale bar, and the names of the last markers, which are the units in the worst state.
function drawMapAnnotations(chart, markers) {
  const { ctx, chartArea, scales } = chart;
  const kmPerPixel = (KM_PER_DEGREE * (scales.y.max - scales.y.min)) / chartArea.height;
  const scaleKm = Number((SCALE_BAR_PX * kmPerPixel).toPrecision(1));
  const scaleWidth = scaleKm / kmPerPixel;
  const scaleRight = chartArea.right - 12;
  const scaleLabel = { text: `${scaleKm} km`, x: scaleRight - scaleWidth / 2, candidateYs: [chartArea.top + 18] };
  const nameLabels = chart.getDatasetMeta(0).data.map((point, index) => ({
    text: markers[index].name,
    x: point.x,
    candidateYs: [point.y + 20, point.y - 12],
  }));
  ctx.save();
  drawLabels(ctx, [scaleLabel, ...nameLabels.slice(-MAX_MAP_LABELS).reverse()]);
  ctx.fillRect(scaleRight, chartArea.top + 23, -scaleWidth, 2);
  ctx.restore();
}

// `rows` has the units in the worst state first. They are drawn last, so that they are on top.
function configureMap(rows, canvas) {
  const markers = rows.map(([longitude, latitude, name, colorName]) => ({ longitude, latitude, name, colorName })).reverse();
  const dataset = {
    data: markers.map((marker) => ({ x: marker.longitude, y: marker.latitude })),
    backgroundColor: markers.map((marker) => getColor(marker.colorName)),
    borderColor: getColor("surface"),
    pointRadius: markers.length <= MAX_LARGE_MARKERS ? 8 : 4,
    pointHoverRadius: 9,
  };
  return {
    type: "scatter",
    plugins: [{ id: "annotations", afterDatasetsDraw: (chart) => drawMapAnnotations(chart, markers) }],
    data: { datasets: [dataset] },
    options: {
      scales: createMapScales(markers, canvas.parentNode),
      plugins: { tooltip: { callbacks: { label: ({ dataIndex }) => markers[dataIndex].name } } },
      onClick(_event, [point]) {
        if (point) location.assign(canvas.dataset.link + encodeURIComponent(markers[point.index].name));
      },
    },
  };
}

function drawCharts() {
  Object.values(Chart.instances).forEach((chart) => chart.destroy());
  Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: getColor("muted"), borderColor: getColor("border") });
  Chart.defaults.devicePixelRatio = Math.max(2, devicePixelRatio); // so that it is sharp in print too
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Chart.defaults.plugins.legend.display = false;
  const configurators = { nightly: configureNightlyChart, noise: configureNoiseChart, map: configureMap };
  for (const [kind, configureChart] of Object.entries(configurators)) {
    for (const canvas of document.querySelectorAll(`canvas[data-${kind}]`)) {
      new Chart(canvas, configureChart(JSON.parse(canvas.dataset[kind]), canvas));
    }
  }
}

drawCharts();
document.querySelector("main").addEventListener("refreshed", drawCharts);
for (const mediaQuery of ["(prefers-color-scheme: dark)", "print"]) {
  matchMedia(mediaQuery).addEventListener("change", drawCharts);
}
