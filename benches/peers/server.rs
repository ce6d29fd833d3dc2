//! An upstream on loopback: `GET /N` gives N bytes.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

pub fn start() -> SocketAddr {
    // Both sandboxes tell clients to reach 127.0.0.1 without the proxy.
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || answer(stream));
        }
    });
    address
}

fn answer(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut requests = BufReader::new(stream.try_clone()?);
    while let Some(line) = head(&mut requests)?.first() {
        let size: u64 = line.split(' ').nth(1).unwrap()[1..].parse().unwrap();
        let mut reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {size}\r\n\r\n").into_bytes();
        // A small reply is one write.
        let first = size.min(1024);
        reply.resize(reply.len() + first as usize, 0);
        stream.write_all(&reply)?;
        write_zeros(&mut stream, size - first)?;
    }
    Ok(())
}

pub fn write_zeros(to: &mut impl Write, mut left: u64) -> io::Result<()> {
    static ZEROS: [u8; 256 << 10] = [0; 256 << 10];
    while left > 0 {
        left -= to.write(&ZEROS[..ZEROS.len().min(left as usize)])? as u64;
    }
    Ok(())
}

/// The lines of an HTTP head; none if the stream has ended.
pub fn head(from: &mut impl BufRead) -> io::Result<Vec<String>> {
    from.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect()
}
