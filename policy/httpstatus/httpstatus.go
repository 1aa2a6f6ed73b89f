// Package httpstatus names the HTTP statuses that the filter uses. It replaces net/http, which is too large to link
// into the Wasm module.
package httpstatus

// The statuses, under the names that net/http gives them.
const (
	OK                    = 200
	NoContent             = 204
	MultipleChoices       = 300
	BadRequest            = 400
	Unauthorized          = 401
	Forbidden             = 403
	RequestTimeout        = 408
	RequestEntityTooLarge = 413
	UnsupportedMediaType  = 415
	TooManyRequests       = 429
	InternalServerError   = 500
	BadGateway            = 502
	ServiceUnavailable    = 503
)

// The range of final statuses. Those below it are interim responses.
const (
	MinFinal = 200
	MaxFinal = 599
)

// IsSuccess reports whether the status is of the class 2xx.
func IsSuccess(status int) bool { return status/100 == 2 }
