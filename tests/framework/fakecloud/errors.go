package fakecloud

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// StatusError is a service's refusal.
type StatusError struct {
	Status  int
	Message string
	// neutronType is the exception's name, which only Neutron sends.
	neutronType string
}

func (e *StatusError) Error() string { return fmt.Sprintf("%d: %s", e.Status, e.Message) }

var errNoRoute = errors.New("no such path")

func fail(status int, format string, args ...any) error {
	return &StatusError{Status: status, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return fail(http.StatusBadRequest, format, args...) }

func notFound(format string, args ...any) error { return fail(http.StatusNotFound, format, args...) }

func conflict(format string, args ...any) error { return fail(http.StatusConflict, format, args...) }

func neutronError(status int, exception, format string, args ...any) error {
	return &StatusError{Status: status, Message: fmt.Sprintf(format, args...), neutronType: exception}
}

func errUnauthorized() error {
	return fail(http.StatusUnauthorized, "The request you have made requires authentication.")
}

// document is the error in the form of that service. The token check is Keystone's in all of them.
func (e *StatusError) document(service Service) object {
	title := http.StatusText(e.Status)
	if e.Status == http.StatusUnauthorized {
		service = Identity
	}
	switch service {
	case Compute, BlockStorage:
		return object{computeFaultName(e.Status): object{"code": e.Status, "message": e.Message}}
	case Network:
		exception := cmp.Or(e.neutronType, "HTTP"+strings.ReplaceAll(title, " ", ""))
		return object{"NeutronError": object{"type": exception, "message": e.Message, "detail": ""}}
	case LoadBalancing:
		blame := "Client"
		if e.Status >= http.StatusInternalServerError {
			blame = "Server"
		}
		return object{"faultcode": blame, "faultstring": e.Message, "debuginfo": nil}
	case KeyManager:
		return object{"code": e.Status, "title": title, "description": e.Message}
	case Images:
		return object{
			"code": fmt.Sprintf("%d %s", e.Status, title), "title": title, "message": e.Message + "<br /><br />\n\n\n",
		}
	default:
		return object{"error": object{"code": e.Status, "title": title, "message": e.Message}}
	}
}

func computeFaultName(status int) string {
	return cmp.Or(map[int]string{
		http.StatusBadRequest:            "badRequest",
		http.StatusForbidden:             "forbidden",
		http.StatusNotFound:              "itemNotFound",
		http.StatusConflict:              "conflictingRequest",
		http.StatusRequestEntityTooLarge: "overLimit",
		http.StatusTooManyRequests:       "overLimit",
		http.StatusNotImplemented:        "notImplemented",
		http.StatusServiceUnavailable:    "serviceUnavailable",
	}[status], "computeFault")
}
