package envelope

// MaxFileBytes bounds a file.
const MaxFileBytes = 64 << 20

// Attachment is a file in a prompt, a reply or a tool's result. It has a FileID or a URL.
type Attachment struct {
	// FileID names a file that is stored with the session.
	FileID string `json:"fileId,omitempty"`
	// URL is the address of a file that is kept elsewhere, or a data: URL. Publishing stores the content of a data: URL
	// with the session, and puts a FileID in its place.
	URL       string `json:"url,omitempty"`
	MediaType string `json:"mediaType,omitempty"`
	Name      string `json:"name,omitempty"`
	Size      int    `json:"size,omitzero"`
}
