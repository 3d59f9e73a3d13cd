// Package protocol is generated from protocol.proto, with protoc, protoc-gen-go and protoc-gen-go-grpc on PATH.
package protocol

//go:generate protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. protocol.proto
