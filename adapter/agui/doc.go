// Package agui translates between AG-UI 1.0 and a session, both ways and with no I/O. A Reader turns the events of an
// AG-UI runtime into events to publish. A Writer turns a session, whoever wrote it, into a run for an AG-UI client.
//
// ParseRun and Writer are for any program. Reader and Recognize take internal types and serve only agentfold's own
// commands and gateway: to publish AG-UI events, use "agentfold publish --format agui" or post them to a gateway.
package agui
