package autoscaler

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/client-go/util/cert"

	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler/protocol"
)

// LoadTLS reads tls.crt, tls.key and ca.crt from a folder, as a mounted Secret has them.
// Only a client with a certificate from that CA is admitted.
func LoadTLS(dir string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	if err != nil {
		return nil, fmt.Errorf("read tls.crt and tls.key in %s: %w", dir, err)
	}
	clients, err := cert.NewPool(filepath.Join(dir, "ca.crt"))
	if err != nil {
		return nil, fmt.Errorf("read ca.crt in %s: %w", dir, err)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert,
		MinVersion: tls.VersionTLS13,
	}, nil
}

// Serve answers until ctx ends. It reads the certificates for each connection, so a renewal needs no restart.
func (s *Service) Serve(ctx context.Context, listener net.Listener, tlsDir string) error {
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return LoadTLS(tlsDir) },
	})))
	protocol.RegisterCloudProviderServer(server, s)
	defer context.AfterFunc(ctx, server.Stop)()
	return server.Serve(listener)
}
