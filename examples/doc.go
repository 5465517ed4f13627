// Package examples holds two small runtimes, in go and in node, and the tests that run them.
package examples
