package cloudproxy

import (
	"fmt"
	"net/http"
	"time"
)

// Interceptor sees a request before the cloud does. If it returns true it has answered, and
// the request goes no further.
type Interceptor func(w http.ResponseWriter, r Request) (answered bool)

// Intercept sets the interceptor, or removes it if nil.
func (p *Proxy) Intercept(intercept Interceptor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

// Down drops every connection without an answer.
func Down(http.ResponseWriter, Request) bool { panic(http.ErrAbortHandler) }

// Answer answers every request with the HTML error page of a gateway.
func Answer(status int) Interceptor {
	return func(w http.ResponseWriter, _ Request) bool {
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(status)
		_, _ = fmt.Fprintf(w, "<html><body><h1>%d %s</h1></body></html>\n", status, http.StatusText(status))
		return true
	}
}

// Throttle answers every request with 429 and a Retry-After header.
func Throttle(retryAfter time.Duration) Interceptor {
	return func(w http.ResponseWriter, r Request) bool {
		w.Header().Set("Retry-After", fmt.Sprintf("%.0f", retryAfter.Seconds()))
		return Answer(http.StatusTooManyRequests)(w, r)
	}
}
