package gateway

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/files"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

func inlineFile(mediaType, content string) string {
	return fmt.Sprintf(`[{"name":"n","url":"data:%s;base64,%s"}]`, mediaType, base64.StdEncoding.EncodeToString([]byte(content)))
}

func attachmentsOf(t *testing.T, head *snapshot.Head) (all []envelope.Attachment) {
	add := func(list []byte) {
		var some []envelope.Attachment
		if list != nil {
			testbed.Check(t, jsonx.Unmarshal(list, &some))
		}
		all = append(all, some...)
	}
	for _, part := range head.State.Messages {
		add(part.Attachments)
	}
	for _, tool := range head.State.Tools {
		add(tool.Attachments)
	}
	return all
}

func TestFilesGoWithTheirSession(t *testing.T) {
	r := newRig(t).work()
	g, c := r.gateway(Config{}), r.connect()
	contents := []string{strings.Repeat("\x00\xff", 1<<20), "in the prompt", strings.Repeat("in the reply", 200_000), "from the tool"}
	var uploaded envelope.Attachment
	g.with("Content-Type", "image/png").post(pathOf("s", "/files?name=a.png"), contents[0]).is(201).into(&uploaded)
	g.post(pathOf("s", "/inbox"), fmt.Sprintf(`{"kind":"prompt","attachments":[%s,%s}`, jsonx.Must(uploaded), inlineFile("text/plain", contents[1])[1:])).is(200)
	r.stored("s")
	g.get(pathOf("s", "/inbox")).is(200, uploaded.FileID)
	g.post(pathOf("s", "/events"), `{"eventId":"m","type":"model.completed","payload":{"attachments":`+inlineFile("application/pdf", contents[2])+"}}\n"+
		`{"eventId":"t","type":"tool.result","toolCallId":"c","payload":{"output":"ok","attachments":`+inlineFile("image/gif", contents[3])+"}}").is(200)
	source := r.stored("s")

	g.post(pathOf("s", "/fork"), `{"target":"fork"}`).is(204)
	var export bytes.Buffer
	testbed.Check(t, c.Export(t.Context(), "s", &export))
	publisher, err := c.Publisher("import")
	testbed.Check(t, err)
	for line := range bytes.Lines(export.Bytes()) {
		testbed.Check(t, publisher.Publish(t.Context(), new(envelope.Decoder).Decode(line)))
	}
	testbed.Check(t, publisher.Close(t.Context()))
	if imported := r.stored("import"); len(imported.State.Timeline) != len(source.State.Timeline) || len(imported.State.Diagnostics) != len(source.State.Diagnostics) {
		t.Errorf("the import differs: %s", jsonx.Must(imported.State))
	}

	g.do(http.MethodDelete, pathOf("s", ""), "").is(202)
	g.get(pathOf("s", "")).is(404)
	g.do(http.MethodDelete, pathOf("s", ""), "").is(404, "no_session")
	for _, file := range attachmentsOf(t, source) {
		g.get(pathOf("s", "/files/"+file.FileID)).is(404, "no_file")
		testbed.Eventually(t, func() bool { return errors.Is(files.Check(t.Context(), r.store, "s", file.FileID), files.ErrInvalid) }, "it is erased")
	}
	for _, session := range []string{"fork", "import"} {
		all := attachmentsOf(t, r.stored(session))
		if len(all) != len(contents) {
			t.Fatalf("%s has %+v", session, all)
		}
		for i, file := range all {
			response := g.open(http.MethodGet, pathOf(session, "/files/"+file.FileID), nil)
			got, _ := io.ReadAll(response.Body)
			if _ = response.Body.Close(); string(got) != contents[i] || file.Size != len(got) || file.URL != "" || response.Header.Get("Content-Type") != file.MediaType {
				t.Errorf("%s: %+v gave %d bytes of %s", session, file, len(got), response.Header.Get("Content-Type"))
			}
		}
	}
}

func TestAFileIsNeverAPageAndKeepsToItsSession(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{Secret: rigSecret})
	with := func(right auth.Right) door {
		return g.as(auth.Grant{Scope: subjects.Scope{Sessions: []string{"s", "other"}}, Rights: []auth.Right{right}})
	}
	var file envelope.Attachment
	for mediaType, download := range map[string]bool{"text/html": true, "image/svg+xml": true, "application/pdf": true, "IMAGE/png": false} {
		with(auth.Answer).with("Content-Type", mediaType).post(pathOf("s", "/files"), "<script>").is(201).into(&file)
		response := with(auth.View).open(http.MethodGet, pathOf("s", "/files/"+file.FileID), nil)
		_ = response.Body.Close()
		header := response.Header
		if !strings.HasPrefix(header.Get("Content-Security-Policy"), "sandbox;") || header.Get("X-Content-Type-Options") != "nosniff" ||
			(header.Get("Content-Disposition") == "attachment") != download {
			t.Errorf("%s: %v", mediaType, header)
		}
	}
	with(auth.Publish).get(pathOf("s", "/files/"+file.FileID)).is(200)
	with(auth.Answer).get(pathOf("s", "/files/"+file.FileID)).is(403)
	with(auth.View).get(pathOf("third", "/files/"+file.FileID)).is(403)
	with(auth.View).get(pathOf("other", "/files/"+file.FileID)).is(404, "no_file")
	with(auth.View).post(pathOf("s", "/files"), "x").is(403)
	with(auth.Answer).do(http.MethodDelete, pathOf("s", ""), "").is(403)
	with(auth.Answer).with("Content-Type", "nonsense").post(pathOf("s", "/files"), "x").is(400, "not a media type")
	for attachment, want := range map[string]string{
		string(jsonx.Must(file)): "has not been uploaded", `{"url":"javascript:1"}`: "needs either", `{"url":"data:image/png;base64,!"}`: "cannot be decoded",
	} {
		with(auth.Answer).post(pathOf("other", "/inbox"), `{"kind":"prompt","attachments":[`+attachment+`]}`).is(400, want)
	}
}

func TestTheLargestFileCanBeForked(t *testing.T) {
	if testing.Short() {
		t.Skip("it stores 128 MiB")
	}
	r := newRig(t).work()
	c, data := r.connect(), bytes.Repeat([]byte("12345"), envelope.MaxFileBytes/5+1)
	if _, err := c.PutFile(t.Context(), "s", "", data); !errors.Is(err, client.ErrInvalidEvent) {
		t.Errorf("past the limit: %v", err)
	}
	data = data[:envelope.MaxFileBytes]
	file, err := c.PutFile(t.Context(), "s", "", data)
	testbed.Check(t, err)
	_, err = c.Prompt(t.Context(), "s", client.Prompt{Attachments: []envelope.Attachment{file}})
	testbed.Check(t, err)
	testbed.Check(t, c.Fork(t.Context(), "s", "fork", client.ForkOptions{}))
	if _, got, err := c.File(t.Context(), "fork", file.FileID); !bytes.Equal(got, data) {
		t.Errorf("it has %d bytes: %v", len(got), err)
	}
}
