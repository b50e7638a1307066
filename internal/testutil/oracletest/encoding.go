package oracletest

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// This file encodes and decodes the fields of TTC, the protocol inside data packets.

const (
	maxUnchunkedLength = 0xFC
	chunkedValue       = 0xFE
)

// message is a reply being built.
type message []byte

func (m message) bytes(b ...byte) message { return append(m, b...) }
func (m message) zeros(n int) message     { return append(m, make([]byte, n)...) }
func (m message) uint16(n int) message    { return binary.BigEndian.AppendUint16(m, uint16(n)) }

// number appends a length byte and the significant bytes of n, so zero is a single 0.
func (m message) number(n int) message {
	digits := bytes.TrimLeft(binary.BigEndian.AppendUint32(nil, uint32(n)), "\x00")
	return m.bytes(byte(len(digits))).bytes(digits...)
}

// value appends a length and the data, in chunks if one byte cannot hold the length.
func (m message) value(data string) message {
	if len(data) <= maxUnchunkedLength {
		return append(m.bytes(byte(len(data))), data...)
	}
	m = m.bytes(chunkedValue)
	for chunk := range slices.Chunk([]byte(data), maxUnchunkedLength) {
		m = m.value(string(chunk))
	}
	return m.bytes(0)
}

// sizedValue is like value, preceded by the total length.
func (m message) sizedValue(data string) message {
	if data == "" {
		return m.number(0)
	}
	return m.number(len(data)).value(data)
}

func (m message) property(key, value string, flags int) message {
	return m.sizedValue(key).sizedValue(value).number(flags)
}

// request is a call being read. Reading past its end returns zeros and sets isTruncated.
type request struct {
	rest        []byte
	isTruncated bool
}

func (r *request) readBytes(n int) []byte {
	if n > len(r.rest) {
		r.rest, r.isTruncated = nil, true
		return make([]byte, n)
	}
	data := r.rest[:n]
	r.rest = r.rest[n:]
	return data
}

func (r *request) readByte() byte { return r.readBytes(1)[0] }
func (r *request) skip(n int)     { r.readBytes(n) }

func (r *request) readNumber() int {
	n := 0
	for _, digit := range r.readBytes(int(r.readByte())) {
		n = n<<8 | int(digit)
	}
	return n
}

func (r *request) skipNumbers(n int) {
	for range n {
		r.readNumber()
	}
}

// readOptionalNumber reads a presence flag and then the number, which is 0 if absent.
func (r *request) readOptionalNumber() int {
	r.skip(1)
	return r.readNumber()
}

func (r *request) readValue() string {
	size := r.readByte()
	if size != chunkedValue {
		return string(r.readBytes(int(size)))
	}
	var data []byte
	for size = r.readByte(); size > 0; size = r.readByte() {
		data = append(data, r.readBytes(int(size))...)
	}
	return string(data)
}

func (r *request) readSizedValue() string {
	if r.readNumber() == 0 {
		return ""
	}
	return r.readValue()
}
