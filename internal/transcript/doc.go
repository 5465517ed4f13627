// Package transcript writes sessions for a person at a terminal.
package transcript
