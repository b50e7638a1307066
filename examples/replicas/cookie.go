package replicas

import (
	"net/http"
	"time"
)

const (
	lastWriteCookie = "last_write"
	// cookieLifetime must exceed the cluster's max lag. By then every replica that serves reads has the write.
	cookieLifetime = time.Minute
)

// setLastWriteTime stores t in the browser, so that any process of the service can serve the next request.
// Those processes need synchronized clocks.
func setLastWriteTime(w http.ResponseWriter, t time.Time) {
	http.SetCookie(w, &http.Cookie{
		Name:     lastWriteCookie,
		Value:    t.UTC().Format(time.RFC3339Nano),
		Path:     "/",
		MaxAge:   int(cookieLifetime.Seconds()),
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
	})
}

// getLastWriteTime returns the zero time if the cookie is missing or malformed. The cookie needs no signature,
// because a false time can only send this user's reads to the primary, or to a replica within the max lag.
func getLastWriteTime(r *http.Request) time.Time {
	cookie, err := r.Cookie(lastWriteCookie)
	if err != nil {
		return time.Time{}
	}
	t, err := time.Parse(time.RFC3339Nano, cookie.Value)
	if err != nil {
		return time.Time{}
	}
	return t
}
