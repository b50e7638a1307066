package oracletest

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// This file implements TNS, the framing around every message.

type packetType byte

const (
	acceptPacket packetType = 2
	refusePacket packetType = 4
	dataPacket   packetType = 6
	markerPacket packetType = 12
)

const (
	headerSize    = 8
	typeOffset    = 4
	dataFlagsSize = 2
	maxPacketSize = 8192

	// A marker packet ends in one of these. A break cancels a call, and then both
	// sides send a reset to resynchronize.
	breakMarker = 1
	resetMarker = 2
)

type packet struct {
	kind packetType
	body []byte
}

func readPacket(r io.Reader) (packet, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return packet{}, err
	}
	size := int(binary.BigEndian.Uint16(header[:]))
	if size < headerSize+dataFlagsSize {
		return packet{}, fmt.Errorf("packet size %d is below the minimum", size)
	}
	p := packet{kind: packetType(header[typeOffset]), body: make([]byte, size-headerSize)}
	_, err := io.ReadFull(r, p.body)
	return p, err
}

// writePacket ignores a write error, because the next read fails too.
func writePacket(w io.Writer, kind packetType, body []byte) {
	header := message{}.uint16(headerSize+len(body)).bytes(0, 0, byte(kind), 0, 0, 0)
	_, _ = w.Write(append(header, body...))
}

func writeData(w io.Writer, m message) {
	for part := range slices.Chunk(m, maxPacketSize-headerSize-dataFlagsSize) {
		writePacket(w, dataPacket, message{}.zeros(dataFlagsSize).bytes(part...))
	}
}

func writeMarker(w io.Writer, marker byte) { writePacket(w, markerPacket, []byte{1, 0, marker}) }

// readConnect reads the client's opening packet and, if the connect descriptor
// was too long to fit, the packet that carries it.
func readConnect(r io.Reader) error {
	const sizeWithoutDescriptor = 62
	p, err := readPacket(r)
	if err == nil && len(p.body) == sizeWithoutDescriptor {
		_, err = readPacket(r)
	}
	return err
}

func writeAccept(w io.Writer) {
	const version, dataOffset = 314, 32
	writePacket(w, acceptPacket, message{}.
		uint16(version).
		zeros(2). // no options, so a break comes as a marker and not as urgent data
		uint16(maxPacketSize).uint16(maxPacketSize).
		zeros(4).uint16(dataOffset).
		zeros(10)) // no flags, so no encryption is negotiated
}

func writeRefusal(w io.Writer, code int) {
	reason := fmt.Sprintf("(DESCRIPTION=(ERR=%d))", code)
	writePacket(w, refusePacket, message{}.zeros(2).uint16(len(reason)).bytes([]byte(reason)...))
}
