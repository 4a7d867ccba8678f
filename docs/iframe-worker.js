// The theme searches in a web worker, and this file adapts that worker in two ways. Its name tells
// the offline plugin not to load a script of the same purpose from another host.

// A browser starts no worker for a page that was opened from a folder, so a hidden frame stands in.
class FrameWorker extends EventTarget {
  constructor(url) {
    super();
    const frame = document.createElement("iframe");
    frame.hidden = true;
    frame.srcdoc = `<script src="${new URL(url, location)}"></script>`;
    this.loaded = new Promise((resolve) => {
      frame.onload = () => {
        const scope = frame.contentWindow;
        scope.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
        resolve(scope);
      };
    });
    document.body.append(frame);
  }

  async postMessage(data) {
    const scope = await this.loaded;
    scope.dispatchEvent(new MessageEvent("message", { data }));
  }
}

// In a query, a leading hyphen means "without this word", so an option would find nothing.
window.Worker = class extends (location.protocol === "file:" ? FrameWorker : Worker) {
  postMessage(message) {
    const isQuery = typeof message.data === "string";
    super.postMessage(isQuery ? { ...message, data: message.data.replaceAll("-", " ") } : message);
  }
};
