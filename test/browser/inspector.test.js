// The inspector in Chromium. The files are imported here so that they share one browser and one server.
import "./inspector/streaming.js";
import "./inspector/answers.js";
import "./inspector/changes.js";
import "./inspector/files.js";
import "./inspector/truth.js";
import "./inspector/finding.js";
import "./inspector/reading.js";
import "./inspector/markdown.js";
import "./inspector/long.js";
