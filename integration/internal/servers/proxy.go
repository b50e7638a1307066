package servers

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// Proxy forwards loopback connections to a server, and injects network faults.
type Proxy struct {
	proxy    *toxiproxy.Proxy
	requests *lossToxic
	replies  *lossToxic
}

// StartProxy starts a proxy to the server at upstream.
func StartProxy(upstream string) (*Proxy, error) {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p := &Proxy{proxy: toxiproxy.NewProxy(api, upstream, net.JoinHostPort(loopback, "0"), upstream)}
	var err error
	if p.requests, err = p.addLoss("upstream"); err != nil {
		return nil, err
	}
	if p.replies, err = p.addLoss("downstream"); err != nil {
		return nil, err
	}
	if err := p.proxy.Start(); err != nil {
		return nil, err
	}
	return p, nil
}

// Addr returns the proxy's host:port.
func (p *Proxy) Addr() string { return p.proxy.Listen }

// SetLatency delays every reply by d, in whole milliseconds.
func (p *Proxy) SetLatency(d time.Duration) error {
	const name = "delay"
	if p.proxy.Toxics.GetToxic(name) != nil {
		if err := p.proxy.Toxics.RemoveToxic(context.Background(), name); err != nil {
			return err
		}
	}
	if d == 0 {
		return nil
	}
	toxic := fmt.Sprintf(`{"name": %q, "type": "latency", "attributes": {"latency": %d}}`, name, d.Milliseconds())
	_, err := p.addToxic(toxic)
	return err
}

// DelayNextReply delays the next data that the server sends, on any connection, by d.
func (p *Proxy) DelayNextReply(d time.Duration) { p.replies.nextDelay.Store(int64(d)) }

// DropTraffic permanently drops all data on the connections that are open now, as a firewall
// does after its state expires. Later connections work.
func (p *Proxy) DropTraffic() {
	p.requests.generation.Add(1)
	p.replies.generation.Add(1)
}

// DisconnectAtReply closes the next connection on which the server sends marker, without
// delivering that reply.
func (p *Proxy) DisconnectAtReply(marker string) { p.replies.cutMarker.Store(&marker) }

// Close closes the proxy and its connections.
func (p *Proxy) Close() { p.proxy.Stop() }

func (p *Proxy) addLoss(stream string) (*lossToxic, error) {
	added, err := p.addToxic(fmt.Sprintf(`{"type": %q, "stream": %q}`, lossToxicType, stream))
	if err != nil {
		return nil, err
	}
	return added.Toxic.(*lossToxic), nil
}

func (p *Proxy) addToxic(json string) (*toxics.ToxicWrapper, error) {
	return p.proxy.Toxics.AddToxicJson(strings.NewReader(json))
}
