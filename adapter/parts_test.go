package adapter_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/projection"
)

func TestAnAppsOwnEventsBecomeCustomParts(t *testing.T) {
	for format, input := range map[string]string{
		"agui": `{"type":"RUN_STARTED","threadId":"t","runId":"1"}
{"type":"ACTIVITY_SNAPSHOT","messageId":"w","activityType":"weather","content":{"degrees":3}}
{"type":"CUSTOM","name":"ping","value":1}
{"type":"RUN_FINISHED","threadId":"t","runId":"1"}
{"type":"RUN_STARTED","threadId":"t","runId":"2"}
{"type":"MESSAGES_SNAPSHOT","messages":[{"id":"w","role":"activity","activityType":"weather","content":{"degrees":2}}]}
{"type":"ACTIVITY_DELTA","messageId":"w","activityType":"weather","patch":[{"op":"replace","path":"/degrees","value":4}]}
{"type":"ACTIVITY_SNAPSHOT","messageId":"w","activityType":"weather","content":{},"replace":false}`,
		"aisdk": `{"type":"start"}
{"type":"data-weather","id":"w","data":{"degrees":3}}
{"type":"data-ping","data":1}
{"type":"data-toast","data":1,"transient":true}
{"type":"data-weather","id":"w","data":{"degrees":4}}`,
	} {
		p := projection.New(projection.Options{})
		if _, err := adapter.Convert(t.Context(), strings.NewReader(input+"\n"), adapter.SinkFunc(p.Apply), adapter.Options{Format: format}); err != nil {
			t.Fatal(format, err)
		}
		var got []string
		for _, part := range p.State().Messages {
			got = append(got, fmt.Sprintf("%s %s/%s %s", part.Type, part.Name, part.ID, part.Data))
		}
		if want := []string{`custom weather/w {"degrees":4}`, "custom ping/ 1"}; !slices.Equal(got, want) {
			t.Errorf("%s gave %q", format, got)
		}
	}
}
