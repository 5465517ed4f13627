package chat

import (
	"encoding/json"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// A custom part is a data part to the AI SDK. To AG-UI it is an activity message if it has an id, and else a CUSTOM event.

func (c *Conversation) readCustom(part *projection.Part) {
	item, isNew := c.item(kindCustom, &part.Work, part.ID)
	if item.Custom, item.Hidden = part, part.State == projection.Retracted; isNew {
		c.place(item, &part.Work)
	}
}

func (o *Output) dataOf(item *chatItem) json.RawMessage {
	if part := item.Custom; part.DataRef != "" {
		return o.whole(part.DataRef, part.DataPreview, maxOutputBytes)
	}
	return item.Custom.Data
}

func (it *chatItem) isCustomEvent() bool { return it.Kind == kindCustom && it.Custom.ID == "" }

// activityOf wraps data that is no object, since an activity's content must be one.
func (w *aguiWriter) activityOf(item *chatItem) aguiMessage {
	content := w.out.dataOf(item)
	if !jsonx.Value(content).IsObject() {
		content = jsonx.Object{}.Set("value", jsonx.Value(content)).Append(nil)
	}
	return aguiMessage{ID: item.ID, Role: "activity", ActivityType: item.Custom.Name, Content: content, SubagentRunID: subagentID(item)}
}

// writeCustom sends each CUSTOM event once. The client does not keep them, so those of earlier replies are not history.
func (w *aguiWriter) writeCustom(item *chatItem, first bool) {
	if item.isCustomEvent() {
		if item.Order > w.lastEvent && (!first || item.Message == w.follow.Reply()) {
			w.out.emit(aguiEvent{Type: "CUSTOM", Name: item.Custom.Name, Value: w.out.dataOf(item), SubagentRunID: subagentID(item)})
		}
		w.lastEvent = max(w.lastEvent, item.Order)
		return
	}
	if sent, _ := w.track(item); sent.rev != item.Custom.Rev {
		m := w.activityOf(item)
		w.out.emit(aguiEvent{Type: "ACTIVITY_SNAPSHOT", MessageID: m.ID, ActivityType: m.ActivityType, Content: m.Content, SubagentRunID: m.SubagentRunID})
		sent.rev = item.Custom.Rev
	}
}
