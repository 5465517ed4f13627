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

// isActivity reports whether AG-UI has no other message for an item. An assistant's message holds only text.
func (it *chatItem) isActivity() bool {
	return it.Kind == kindCustom || it.Kind == kindFiles || it.Kind == kindSource
}

// revision changes when an activity does.
func (it *chatItem) revision() int64 {
	if it.Kind == kindCustom {
		return it.Custom.Rev
	}
	return int64(it.Rewrites) + 1
}

// activityOf wraps data that is no object, since an activity's content must be one.
func (w *aguiWriter) activityOf(item *chatItem) aguiMessage {
	switch m := (aguiMessage{ID: item.ID, Role: "activity", SubagentRunID: subagentID(item)}); item.Kind {
	case kindFiles:
		m.ActivityType, m.Content = "files", map[string]any{"files": w.out.mediaParts(item)}
		return m
	case kindSource:
		m.ActivityType, m.Content = "source", sourcePart(item).uiReference
		return m
	}
	content := w.out.dataOf(item)
	if !jsonx.Value(content).IsObject() {
		content = jsonx.Object{}.Set("value", jsonx.Value(content)).Append(nil)
	}
	return aguiMessage{ID: item.ID, Role: "activity", ActivityType: item.Custom.Name, Content: content, SubagentRunID: subagentID(item)}
}

// writeCustom sends each CUSTOM event once. The client does not keep them, so those of earlier replies are not history.
func (w *aguiWriter) writeCustom(item *chatItem, first bool) {
	if item.isCustomEvent() {
		if item.Order > w.lastEvent && (!first || item.Message == w.follow.reply()) {
			w.out.emit(aguiEvent{Type: "CUSTOM", Name: item.Custom.Name, Value: w.out.dataOf(item), SubagentRunID: subagentID(item)})
		}
		w.lastEvent = max(w.lastEvent, item.Order)
		return
	}
	if sent, _ := w.track(item); sent.rev != item.revision() {
		m := w.activityOf(item)
		w.out.emit(aguiEvent{Type: "ACTIVITY_SNAPSHOT", MessageID: m.ID, ActivityType: m.ActivityType, Content: m.Content, SubagentRunID: m.SubagentRunID})
		sent.rev = item.revision()
	}
}
