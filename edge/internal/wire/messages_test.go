package wire_test

import (
	"net/netip"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
	"github.com/hv-edge/hv-edge/edge/internal/detect"
	"github.com/hv-edge/hv-edge/edge/internal/wire"
)

// fill gives every field a value, and no two of them the same number or text.
func fill(v reflect.Value, count *int) {
	*count++
	addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(*count)})
	for _, value := range []any{
		true, *count, float64(*count), strconv.Itoa(*count), time.Duration(*count), time.Unix(int64(*count), 0).UTC(),
		addr, netip.PrefixFrom(addr, 32), detect.Success,
	} {
		if reflect.TypeOf(value) == v.Type() {
			v.Set(reflect.ValueOf(value))
			return
		}
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), count)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), count)
	default:
		for _, field := range v.Fields() {
			fill(field, count)
		}
	}
}

// Unlike JSON, a Code method silently leaves out a field that is added later.
func TestEveryFieldOfTheMessagesCrosses(t *testing.T) {
	request, result := new(bans.Request), new(detect.Result)
	fill(reflect.ValueOf(request).Elem(), new(0))
	fill(reflect.ValueOf(result).Elem(), new(0))
	// No log has these.
	result.Findings[0].Request.SiteNames, result.Findings[0].Request.Fingerprint = nil, ""
	for sent, got := range map[wire.Message]wire.Message{request: new(bans.Request), result: new(detect.Result)} {
		if err := wire.Decode(wire.Encode(sent), got); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%+v arrived as %+v: %v", sent, got, err)
		}
	}
}
