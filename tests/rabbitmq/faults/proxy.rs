//! A TCP proxy on loopback that can stand still, as a network does that drops every packet.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

/// All of one gateway's connections. Its threads end with the test process.
#[derive(Clone, Default)]
pub struct Network(Arc<(Mutex<bool>, Condvar)>);

impl Network {
    /// The URL with a port that leads through this network to `port`.
    pub fn reroute(&self, url: &str, port: u16) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let rerouted = url.replace(&format!("127.0.0.1:{port}"), &listener.local_addr().unwrap().to_string());
        let network = self.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                network.carry(near.try_clone().unwrap(), far.try_clone().unwrap());
                network.carry(far, near);
            }
        });
        rerouted
    }

    pub fn set_stalled(&self, stalled: bool) {
        *self.0.0.lock().unwrap() = stalled;
        self.0.1.notify_all();
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let network = self.clone();
        thread::spawn(move || {
            let _ = to.set_nodelay(true);
            let mut buffer = vec![0; 64 << 10];
            loop {
                let length = from.read(&mut buffer).unwrap_or(0);
                drop(network.0.1.wait_while(network.0.0.lock().unwrap(), |stalled| *stalled));
                if length == 0 || to.write_all(&buffer[..length]).is_err() {
                    let _ = to.shutdown(Shutdown::Both);
                    return;
                }
            }
        });
    }
}
