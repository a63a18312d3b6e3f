package hosted

import (
	"context"
	"testing"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/must"
)

func TestKeptMessages(t *testing.T) {
	request := func(session, roles string) *model.Request {
		r := &model.Request{SessionID: session}
		for _, role := range roles {
			r.Messages = append(r.Messages, model.Message{Role: string(role)})
		}
		return r
	}
	var kept keptMessages
	completed := func(session string, n int, added string) (roles string) {
		r := request(session, added)
		if kept.complete(r, n) != nil {
			return "error"
		}
		for _, m := range r.Messages {
			roles += m.Role
		}
		return roles
	}
	must.True(t, kept.keep(t.Context(), request("root", "abc")), "they were not kept")
	must.Equal(t, completed("root", 1, "x"), "ax")
	must.Equal(t, completed("root", 3, "d"), "abcd")
	must.Equal(t, completed("root", 4, "e"), "error")
	must.Equal(t, completed("subagent", 1, "y"), "error")

	withdrawn, withdraw := context.WithCancel(t.Context())
	withdraw()
	must.True(t, !kept.keep(withdrawn, request("root", "old")), "a withdrawn call replaced a newer one's messages")
	must.Equal(t, completed("root", 3, ""), "abc")
}
