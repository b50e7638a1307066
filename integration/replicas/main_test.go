package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/integration/internal/servers"
)

type response struct {
	Port      int
	IsReplica bool
	Notes     []string
}

// user is a browser with cookies of its own.
type user struct {
	t       *testing.T
	baseURL string
	client  http.Client
}

func startService(t *testing.T) (set *servers.ReplicaSet, baseURL string) {
	set = servers.NewPostgresReplicaSet(t, 2)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() { result <- serveNotes(t.Context(), listener, set) }()
	t.Cleanup(func() { assert.NoError(t, <-result) })
	return set, "http://" + listener.Addr().String()
}

func newUser(t *testing.T, baseURL string) *user {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return &user{t, baseURL, http.Client{Jar: jar, Timeout: time.Minute}}
}

func (u *user) sendRequest(method, path string, form url.Values) (status int, result response) {
	request, err := http.NewRequestWithContext(u.t.Context(), method, u.baseURL+path, strings.NewReader(form.Encode()))
	require.NoError(u.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	reply, err := u.client.Do(request)
	require.NoError(u.t, err)
	defer reply.Body.Close()
	if path == "/notes" && reply.StatusCode == http.StatusOK {
		require.NoError(u.t, json.NewDecoder(reply.Body).Decode(&result))
	}
	return reply.StatusCode, result
}

func (u *user) requireSuccess(method, path string, form url.Values) response {
	status, result := u.sendRequest(method, path, form)
	require.Equal(u.t, http.StatusOK, status, "%s %s", method, path)
	return result
}

func (u *user) addNote(text string) response {
	return u.requireSuccess(http.MethodPost, "/notes", url.Values{"text": {text}})
}

func (u *user) listNotes() response { return u.requireSuccess(http.MethodGet, "/notes", nil) }

// waitForReplicaRead returns the first response from a replica.
func (u *user) waitForReplicaRead() response {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		if result := u.listNotes(); result.IsReplica {
			return result
		}
		require.True(u.t, time.Now().Before(deadline), "no replica served a read")
	}
}

func TestUserSeesOwnNoteWhileReplicasLag(t *testing.T) {
	set, baseURL := startService(t)
	author, reader := newUser(t, baseURL), newUser(t, baseURL)
	reader.waitForReplicaRead()
	for _, replica := range set.Hosts[1:] {
		require.NoError(t, replica.PauseReplay())
	}

	const text = `'); DROP TABLE note; -- "é"`
	author.addNote(text)
	assert.Equal(t, []string{text}, author.listNotes().Notes)
	assert.Empty(t, reader.waitForReplicaRead().Notes, "a user with no cookie must still read from a replica")

	require.NoError(t, set.Hosts[1].ResumeReplay())
	assert.Equal(t, []string{text}, author.waitForReplicaRead().Notes)
}

func TestWritesAndReplicaReadsResumeAfterPromotion(t *testing.T) {
	set, baseURL := startService(t)
	u := newUser(t, baseURL)
	assert.Equal(t, set.Hosts[0].Addr(), fmt.Sprint("127.0.0.1:", u.addNote("first").Port))
	u.waitForReplicaRead()

	u.requireSuccess(http.MethodPost, "/promote", nil)
	// The first write may get the connection that the crash has closed.
	status, _ := u.sendRequest(http.MethodPost, "/notes", url.Values{"text": {"uncertain"}})
	assert.Contains(t, []int{http.StatusOK, http.StatusServiceUnavailable}, status)
	assert.Equal(t, set.Hosts[1].Addr(), fmt.Sprint("127.0.0.1:", u.addNote("second").Port))
	assert.Subset(t, u.waitForReplicaRead().Notes, []string{"first", "second"})
	u.requireSuccess(http.MethodGet, "/ready", nil)
	u.requireSuccess(http.MethodGet, "/debug/pool", nil)
}

func TestInvalidInputIsRejectedOrIgnored(t *testing.T) {
	_, baseURL := startService(t)
	u := newUser(t, baseURL)
	for _, text := range []string{"", strings.Repeat("x", 1001), "a\x00b", "\xff"} {
		status, _ := u.sendRequest(http.MethodPost, "/notes", url.Values{"text": {text}})
		assert.Equal(t, http.StatusBadRequest, status, "%q", text)
	}
	parsedURL, err := url.Parse(baseURL)
	require.NoError(t, err)
	u.client.Jar.SetCookies(parsedURL, []*http.Cookie{{Name: "last_write", Value: "yesterday"}})
	u.waitForReplicaRead()
	u.client.Jar.SetCookies(parsedURL, []*http.Cookie{{Name: "last_write", Value: "9999-01-01T00:00:00Z"}})
	assert.False(t, u.listNotes().IsReplica, "no replica can have a write from the future")
}
