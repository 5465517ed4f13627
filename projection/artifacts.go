package projection

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

const (
	refArtifact = "artifact"
	refEvidence = "evidence"

	artifactPreviewBytes = 280
)

type artifactRow struct {
	shown
	Artifact
	evidence bool
}

func (r *artifactRow) AppendKey(dst []byte) []byte {
	if r.evidence {
		return rowstore.AppendKey(dst, evidenceKey, r.ID)
	}
	return rowstore.AppendKey(dst, artifactKey, r.ID)
}

func (r *artifactRow) Size() int {
	return 100 + len(r.ID) + len(r.Title) + len(r.Path) + len(r.ContentRef) + len(r.Preview) + len(r.Metadata)
}

func (r *artifactRow) Revision() int64 { return r.Rev }
func (r *artifactRow) export(d *document, since int64) {
	if r.evidence {
		add(&d.Rows.Evidence, &r.Artifact, r.Rev, since)
	} else {
		add(&d.Rows.Artifacts, &r.Artifact, r.Rev, since)
	}
}

// refsWith returns the current event's refs, and among them one for its own id.
func (c *current) refsWith(kind, id string) []envelope.Ref {
	refs := c.event.Refs
	if id == "" || slices.ContainsFunc(refs, func(r envelope.Ref) bool { return r.Kind == kind && r.ID == id }) {
		return refs
	}
	return append([]envelope.Ref{{Kind: kind, ID: id}}, refs...)
}

func (p *Projector) changeArtifacts() {
	if !p.changeAll(refArtifact, p.cur.refsWith(refArtifact, p.cur.event.ArtifactID)) {
		p.requireID("", "artifactId")
	}
}

func (p *Projector) changeEvidence() {
	if !p.changeAll(refEvidence, p.cur.refsWith(refEvidence, p.cur.event.EvidenceID)) {
		p.requireID("", "evidenceId")
	}
}

func (p *Projector) fileEvent() {
	c := &p.cur
	if p.requireID(c.payload.Text("path"), "path") && c.event.Type == envelope.FileChanged {
		p.changeAll(refArtifact, c.refsWith(refArtifact, c.event.ArtifactID))
	}
}

// changeAll updates the row of each ref of one kind, and reports whether there was any.
func (p *Projector) changeAll(kind string, refs []envelope.Ref) bool {
	refs = filter(refs, func(r *envelope.Ref) bool { return r.Kind == kind })
	for _, ref := range refs {
		p.changeArtifact(ref)
	}
	if id := p.cur.scope.TaskID; id != "" && len(refs) > 0 {
		if task := p.findTask(id); task != nil {
			p.edit(task, func() { task.addRefs(refs) })
		}
	}
	return len(refs) > 0
}

// credentialParameter matches a URL that carries a secret, which a UI would put into a link.
var credentialParameter = regexp.MustCompile(`(?i)[?&][\w-]*(token|secret|password|signature|api[-_]?key|credential)[\w-]*=`)

func (p *Projector) changeArtifact(ref envelope.Ref) {
	c := &p.cur
	evidence := ref.Kind == refEvidence
	kind, partType := artifactKey, PartArtifact
	if evidence {
		kind, partType = evidenceKey, PartEvidence
	}
	r := rowstore.Find[*artifactRow](p.rows, kind, ref.ID)
	isNew := r == nil
	if isNew {
		r = &artifactRow{Artifact: Artifact{ID: ref.ID, Row: p.newRow()}, evidence: evidence}
	}
	label := r.label()
	p.edit(r, func() { r.update(c, ref) })
	if isNew {
		card := p.addPart(partType, roleAssistant, "", Available)
		if card.Text, card.Refs = r.label(), []envelope.Ref{ref}; evidence {
			card.EvidenceID = r.ID
		} else {
			card.ArtifactID = r.ID
		}
		p.rows.Put(card)
	} else if r.label() != label {
		if card := rowstore.Find[*partRow](p.rows, cardKey, partType, r.ID); card != nil {
			p.replaceText(card, r.label())
		}
	}
}

// update copies what an event says of the artifact.
func (r *artifactRow) update(c *current, ref envelope.Ref) {
	r.Version++
	if version, given := c.payload.Get("version").Int(); given {
		r.Version = version
	}
	update := func(field *string, limit int, values ...string) {
		*field = cmp.Or(truncate(cmp.Or(values...), limit), *field)
	}
	update(&r.Title, titleBytes, c.payload.Text("title"), c.event.Title)
	update(&r.Status, titleBytes, c.payload.Text("status"), c.event.Status)
	update(&r.Owner, titleBytes, ref.Owner, c.payload.Text("owner"))
	update(&r.MimeType, titleBytes, c.payload.Text("mimeType"))
	update(&r.Preview, artifactPreviewBytes, c.payload.Text("preview", "summary"), ref.Summary, c.event.Detail)
	update(&r.ContentRef, PreviewBytes, c.payload.Text("contentRef", "packRef"), ref.URI)
	if path := c.payload.Text("path"); !credentialParameter.MatchString(path) {
		update(&r.Path, PreviewBytes, path)
	}
	if metadata := c.payload.Get("metadata"); metadata.IsObject() {
		r.Metadata = jsonx.Compact(metadata)
	}
	r.SourceEventID = c.id
}

// label is the text of the artifact's card.
func (a *Artifact) label() string { return cmp.Or(a.Title, a.Path, a.ID) }
