package envelope

// Rewind says to where a session was last rewound: the prompt that it names was withdrawn, with all that followed.
type Rewind struct {
	// Count is the number of rewinds so far. It is 0 in the zero Rewind.
	Count int64 `json:"count"`
	// FromEventID is the event that brought the prompt, FromMessageID the prompt's message id, and FromTurnID its turn.
	FromEventID   string `json:"fromEventId,omitempty"`
	FromMessageID string `json:"fromMessageId,omitempty"`
	FromTurnID    string `json:"fromTurnId,omitempty"`
	// FromOrder is the order of the first row that was withdrawn.
	FromOrder int64 `json:"fromOrder"`
	// Pending is true from a user's rewind until a turn starts: so far a runtime's own context may still hold what was
	// withdrawn. After several such rewinds, the other fields name the earliest prompt that any of them withdrew.
	Pending bool `json:"pending,omitzero"`
}
