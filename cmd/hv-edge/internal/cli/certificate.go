package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/edge/control"
)

func describeCertificate(c control.Certificate) string {
	const minute = "2006-01-02 15:04 MST"
	text := c.Origin
	if c.Origin != "self-signed" {
		text += fmt.Sprintf(", for %s, until %s", strings.Join(c.Names, " "), c.Expires.Local().Format(minute))
	}
	switch {
	case c.NextOrder == nil:
		return text
	case c.NextOrder.Before(time.Now()):
		return text + "; ordering now"
	default:
		return text + "; next order at " + c.NextOrder.Local().Format(minute)
	}
}
