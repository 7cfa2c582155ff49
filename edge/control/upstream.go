package control

// Upstream is how an outside upstream is doing. Counts are since start-up.
type Upstream struct {
	Address string `json:"address"`
	// Problem is empty while it serves.
	Problem string `json:"problem"`
	// Sockets are those that carry a request now. Waiting counts the requests that found none free.
	Sockets Fill `json:"sockets"`
	Waiting int  `json:"waiting"`
	// Responses are counted by class, 1xx to 5xx. Unanswered requests got 502 or 504 from the edge.
	Responses  map[string]uint64 `json:"responses"`
	Unanswered uint64            `json:"unanswered"`
	// Latency is the time until a response's headers, as a cumulative histogram. Seconds is its sum.
	Latency []Within `json:"latency"`
	Seconds float64  `json:"seconds"`
}

// Within counts the responses that began within a time.
type Within struct {
	Seconds float64 `json:"seconds"`
	Count   uint64  `json:"count"`
}
