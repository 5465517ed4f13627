// Package projection folds a session's events into the state that a UI shows. It uses no network, clock or randomness:
// the same events give the same bytes.
//
// Project folds a list. A Projector folds one event at a time, at a cost that does not grow with the session, and can
// be saved and restored at any point.
package projection

import "github.com/agentfold/agentfold/internal/jsonx"

const (
	factUsage = "usage"
	factCost  = "costUsd"
)

func readUsage(jsonx.Value) Usage { return Usage{} }
