/** @typedef {{event: string, id: string | undefined, data: string}} Frame */

/** FrameParser splits server-sent events, however the network cut them. A frame counts only once it is whole. */
export class FrameParser {
  #decoder = new TextDecoder();
  #rest = "";
  #event = "";
  /** @type {string | undefined} */
  #id;
  /** @type {string[]} */
  #data = [];

  /**
   * Returns the frames that the chunk completes.
   * @param {Uint8Array} chunk
   */
  push(chunk) {
    // Only the new text is searched, so a large frame costs its length and not the square of it.
    const lines = this.#decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = this.#rest + lines[0];
    this.#rest = lines.pop() ?? "";
    /** @type {Frame[]} */
    const frames = [];
    for (const raw of lines) {
      const line = raw.endsWith("\r") ? raw.slice(0, -1) : raw;
      if (line !== "") {
        this.#field(line);
        continue;
      }
      if (this.#data.length > 0) frames.push({ event: this.#event, id: this.#id, data: this.#data.join("\n") });
      this.#event = "";
      this.#id = undefined;
      this.#data = [];
    }
    return frames;
  }

  /** @param {string} line */
  #field(line) {
    const colon = line.indexOf(":");
    const value = line.slice(colon + (line[colon + 1] === " " ? 2 : 1));
    if (line.startsWith("data:")) this.#data.push(value);
    else if (line.startsWith("id:")) this.#id = value;
    else if (line.startsWith("event:")) this.#event = value;
  }
}
