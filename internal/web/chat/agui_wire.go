package chat

import "encoding/json"

// aguiEvent is any event that a Writer sends. The stock client rejects null, so what is absent is left out.
type aguiEvent struct {
	Type                string          `json:"type"`
	ThreadID            *string         `json:"threadId,omitzero"`
	RunID               *string         `json:"runId,omitzero"`
	ProtocolVersion     string          `json:"protocolVersion,omitempty"`
	MessageID           string          `json:"messageId,omitempty"`
	Role                string          `json:"role,omitempty"`
	Delta               string          `json:"delta,omitempty"`
	ActivityType        string          `json:"activityType,omitempty"`
	Value               json.RawMessage `json:"value,omitzero"`
	Content             any             `json:"content,omitzero"`
	ToolCallID          string          `json:"toolCallId,omitempty"`
	ToolCallName        string          `json:"toolCallName,omitempty"`
	ParentMessageID     string          `json:"parentMessageId,omitempty"`
	SubagentRunID       string          `json:"subagentRunId,omitempty"`
	ParentSubagentRunID string          `json:"parentSubagentRunId,omitempty"`
	ParentToolCallID    string          `json:"parentToolCallId,omitempty"`
	Name                string          `json:"name,omitempty"`
	Description         string          `json:"description,omitempty"`
	Result              string          `json:"result,omitempty"`
	Message             string          `json:"message,omitempty"`
	Code                string          `json:"code,omitempty"`
	Messages            []aguiMessage   `json:"messages,omitzero"`
	Snapshot            json.RawMessage `json:"snapshot,omitzero"`
	Outcome             *aguiOutcome    `json:"outcome,omitzero"`
	Usage               []aguiUsage     `json:"usage,omitzero"`
	Metadata            *aguiMetadata   `json:"metadata,omitzero"`
}

type aguiMessage struct {
	ID            string         `json:"id"`
	Role          string         `json:"role"`
	ActivityType  string         `json:"activityType,omitempty"`
	Content       any            `json:"content,omitzero"`
	ToolCalls     []aguiToolCall `json:"toolCalls,omitzero"`
	ToolCallID    string         `json:"toolCallId,omitempty"`
	SubagentRunID string         `json:"subagentRunId,omitempty"`
	Metadata      *aguiMetadata  `json:"metadata,omitzero"`
}

type aguiToolCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

type aguiOutcome struct {
	Type         string          `json:"type"`
	Interrupts   []aguiInterrupt `json:"interrupts,omitzero"`
	PendingCalls []string        `json:"pendingToolCallIds,omitzero"`
	InterruptIDs []string        `json:"interruptIds,omitzero"`
}

type aguiInterrupt struct {
	ID             string          `json:"id"`
	Reason         string          `json:"reason"`
	Message        string          `json:"message,omitempty"`
	ToolCallID     string          `json:"toolCallId,omitempty"`
	SubagentRunID  string          `json:"subagentRunId,omitempty"`
	ResponseSchema json.RawMessage `json:"responseSchema,omitzero"`
	Metadata       *aguiMetadata   `json:"metadata,omitzero"`
}

type aguiUsage struct {
	InputTokens           int64 `json:"inputTokens,omitzero"`
	OutputTokens          int64 `json:"outputTokens,omitzero"`
	ReasoningTokens       int64 `json:"reasoningTokens,omitzero"`
	CachedInputTokens     int64 `json:"cachedInputTokens,omitzero"`
	CacheWriteInputTokens int64 `json:"cacheWriteInputTokens,omitzero"`
}

// aguiMetadata carries what AG-UI has no member for.
type aguiMetadata struct {
	Agentfold aguiFacts       `json:"agentfold,omitzero"`
	Client    json.RawMessage `json:"@ag-ui/client,omitzero"`
}

// ownsActivities makes the client drop the activity messages that a snapshot lacks. Otherwise it keeps them.
var ownsActivities = &aguiMetadata{Client: json.RawMessage(`{"authoritativeActivityTypes":null}`)}

type aguiFacts struct {
	Status     string          `json:"status,omitempty"` // how a call ended, or that a text was cut short
	PromptID   string          `json:"promptId,omitempty"`
	Answered   bool            `json:"answered,omitzero"` // see markAnswered
	ActionType string          `json:"actionType,omitempty"`
	Request    json.RawMessage `json:"request,omitzero"`
}

var approvalSchema = json.RawMessage(`{"type":"object","required":["approved"],"properties":` +
	`{"approved":{"type":"boolean"},"editedArgs":{"type":"object"},"reason":{"type":"string"}}}`)
