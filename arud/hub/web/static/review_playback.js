// Plays the part of a clip that its spectrogram shows, and animates a playhead over it.
const SLOW_PLAYBACK_RATE = 0.25; // two octaves down, where a warbler's modulation is audible
const MARGIN_S = 0.25; // of listening time, before and after the visible part
const bufferPromisesByUrl = new Map();
let audioContext;
let currentSource;
let latestRequestId = 0;

function loadAudioBuffer(url) {
  if (!bufferPromisesByUrl.has(url)) {
    const promise = fetch(url)
      .then((response) => response.arrayBuffer())
      .then((bytes) => audioContext.decodeAudioData(bytes));
    bufferPromisesByUrl.set(url, promise);
    promise.catch(() => bufferPromisesByUrl.delete(url));
  }
  return bufferPromisesByUrl.get(url);
}

function animatePlayhead(card, delayS, durationS) {
  const playhead = document.createElement("span");
  playhead.className = "playhead";
  card.querySelector(".plot-area").append(playhead);
  playhead.animate(
    { left: ["0%", "100%"] },
    { delay: 1000 * delayS, duration: 1000 * durationS, fill: "forwards" },
  );
  return playhead;
}

/** Play the clip of `card`, and stop any other. */
export async function playClip(card, isSlow) {
  audioContext ??= new AudioContext();
  audioContext.resume();
  const requestId = ++latestRequestId;
  const buffer = await loadAudioBuffer(card.dataset.audioUrl);
  if (requestId !== latestRequestId) return; // another clip was requested while this one loaded
  currentSource?.stop();

  const playbackRate = isSlow ? SLOW_PLAYBACK_RATE : 1;
  const visibleS = Number(card.dataset.durationS);
  const playedS = Math.min(buffer.duration, visibleS + 2 * MARGIN_S * playbackRate);
  currentSource = new AudioBufferSourceNode(audioContext, { buffer, playbackRate });
  currentSource.connect(audioContext.destination);
  currentSource.start(0, (buffer.duration - playedS) / 2, playedS);

  const leadInS = (playedS - visibleS) / 2;
  const playhead = animatePlayhead(card, leadInS / playbackRate, visibleS / playbackRate);
  currentSource.onended = () => playhead.remove();
  card.dataset.playbackRate = playbackRate;
}
