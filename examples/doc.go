// Package examples holds two small runtimes, in go and in node, a projection (usage), a handler (webhook), and the tests
// that run them.
package examples
