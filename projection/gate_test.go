package projection

import (
	"maps"
	"slices"
	"testing"

	"github.com/agentfold/agentfold/envelope"
)

func TestEveryKnownTypeHasAHandlerAndNoOtherHas(t *testing.T) {
	if known, handled := slices.Sorted(slices.Values(envelope.Types())), slices.Sorted(maps.Keys(handlers)); !slices.Equal(known, handled) {
		t.Errorf("known types\n%v\nhandled types\n%v", known, handled)
	}
}
