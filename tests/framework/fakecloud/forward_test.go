package fakecloud_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func addBalancer(
	t testing.TB, cloud *fakecloud.Cloud, port int, poolProtocol, listenerExtra, member string, memberPort int,
) fakecloud.LoadBalancer {
	t.Helper()
	var created struct{ LoadBalancer fakecloud.LoadBalancer }
	err := cloud.Do(fakecloud.LoadBalancing, http.MethodPost, "lbaas/loadbalancers", fmt.Sprintf(
		`{"loadbalancer":{"vip_subnet_id":%q,"listeners":[{"protocol":"TCP","protocol_port":%d%s,"default_pool":`+
			`{"protocol":%q,"lb_algorithm":"ROUND_ROBIN","members":[{"address":%q,"protocol_port":%d}]}}]}}`,
		fakecloud.PrivateSubnetID, port, listenerExtra, poolProtocol, member, memberPort), &created)
	if err != nil {
		t.Fatal(err)
	}
	cloud.Settle()
	return created.LoadBalancer
}

// echoFirstLine serves on a server's address, and returns the port.
func echoFirstLine(t *testing.T, address string) int {
	listener, err := net.Listen("tcp", address+":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			all, _ := io.ReadAll(connection)
			line, _ := bufio.NewReader(strings.NewReader(string(all))).ReadString('\n')
			_, _ = io.WriteString(connection, line)
			_ = connection.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// ask returns what comes back for "hello", or nothing if the connection fails.
func ask(address string) string {
	connection, err := net.Dial("tcp", address+":18080")
	if err != nil {
		return ""
	}
	defer connection.Close()
	_ = connection.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(connection, "hello\n")
	_ = connection.(*net.TCPConn).CloseWrite()
	answer, _ := io.ReadAll(connection)
	return strings.TrimSpace(string(answer))
}

func TestForwarding(t *testing.T) {
	for name, test := range map[string]struct {
		protocol, listener, want string
		enforce                  bool
	}{
		"plain":         {protocol: "TCP", want: "hello"},
		"PROXY":         {protocol: "PROXY", want: "PROXY"},
		"source let in": {protocol: "TCP", listener: `,"allowed_cidrs":["127.0.0.0/8"]`, want: "hello"},
		"source barred": {protocol: "TCP", listener: `,"allowed_cidrs":["192.0.2.0/24"]`},
		"closed group":  {protocol: "TCP", enforce: true},
	} {
		t.Run(name, func(t *testing.T) {
			cloud := fakecloud.Start(t, fakecloud.Options{Forward: true, EnforceSecurityGroups: test.enforce})
			server := cloud.AddServer(fakecloud.ServerSpec{Name: "node"})
			lb := addBalancer(t, cloud, 18080, test.protocol, test.listener, server.Address(),
				echoFirstLine(t, server.Address()))
			for _, address := range []string{lb.VIPAddress, cloud.AddFloatingIP("", lb.VIPPortID).Address} {
				if got, _, _ := strings.Cut(ask(address), " "); got != test.want {
					t.Errorf("%s answered %q, want %q", address, got, test.want)
				}
			}
		})
	}
}

func TestTrafficFollowsAChangeOnlyWhenItIsDone(t *testing.T) {
	cloud := fakecloud.Start(t,
		fakecloud.Options{Forward: true, Delays: fakecloud.Delays{LoadBalancerChange: time.Hour}})
	server := cloud.AddServer(fakecloud.ServerSpec{Name: "node"})
	lb := addBalancer(t, cloud, 18080, "TCP", "", server.Address(), echoFirstLine(t, server.Address()))
	if err := cloud.Do(fakecloud.LoadBalancing, http.MethodDelete, "lbaas/listeners/"+lb.Listeners[0].ID, nil,
		nil); err != nil {
		t.Fatal(err)
	}
	if got := ask(lb.VIPAddress); got != "hello" {
		t.Errorf("while pending: got %q", got)
	}
	cloud.Settle()
	if got := ask(lb.VIPAddress); got != "" {
		t.Errorf("after the delete: got %q", got)
	}
}
