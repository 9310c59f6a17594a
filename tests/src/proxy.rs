//! A loopback proxy in front of a test's own server, which delays, swallows or cuts its traffic.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub struct Proxy {
    port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    links: Mutex<Vec<Arc<Link>>>,
    delay: Mutex<Duration>,
    is_cut: AtomicBool,
    /// Answers that start with this are held back.
    holds: Mutex<Option<&'static str>>,
    held: AtomicUsize,
    is_closed: AtomicBool,
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    is_subscription: AtomicBool,
    is_silent: AtomicBool,
}

impl Link {
    fn close(&self) {
        let _ = (self.client.shutdown(Shutdown::Both), self.server.shutdown(Shutdown::Both));
    }

    fn pump(&self, state: &State, is_answer: bool) {
        let (mut from, mut to) =
            if is_answer { (&self.server, &self.client) } else { (&self.client, &self.server) };
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            let has = |word: &[u8]| bytes.windows(word.len()).any(|window| window == word);
            if is_answer {
                let delay = *state.delay.lock().unwrap();
                thread::sleep(delay);
                let is_held = || {
                    state
                        .holds
                        .lock()
                        .unwrap()
                        .is_some_and(|start| bytes.starts_with(start.as_bytes()))
                };
                if is_held() {
                    state.held.fetch_add(1, SeqCst);
                    crate::wait_until("answers are let go", || !is_held());
                }
            } else if has(b"SUBSCRIBE") {
                self.is_subscription.store(true, SeqCst);
            }
            if !self.is_silent.load(SeqCst) && to.write_all(bytes).is_err() {
                break;
            }
        }
        self.close();
    }
}

impl Proxy {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !state.is_closed.load(SeqCst))
            {
                let mut links = state.links.lock().unwrap();
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                if state.is_cut.load(SeqCst) {
                    continue;
                }
                let _ = (client.set_nodelay(true), server.set_nodelay(true));
                let link = Arc::new(Link {
                    client,
                    server,
                    is_subscription: false.into(),
                    is_silent: false.into(),
                });
                for is_answer in [false, true] {
                    let (link, state) = (link.clone(), state.clone());
                    thread::spawn(move || link.pump(&state, is_answer));
                }
                links.retain(|link| Arc::strong_count(link) > 1);
                links.push(link);
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Closes every connection, and each new one.
    pub fn cut(&self) {
        self.state.is_cut.store(true, SeqCst);
        self.state.links.lock().unwrap().drain(..).for_each(|link| link.close());
    }

    /// Leaves the present connections half open: they take bytes, and never answer.
    pub fn silence(&self, subscriptions_only: bool) {
        for link in self.state.links.lock().unwrap().iter() {
            if link.is_subscription.load(SeqCst) || !subscriptions_only {
                link.is_silent.store(true, SeqCst);
            }
        }
    }

    pub fn delay(&self, each_answer: Duration) {
        *self.state.delay.lock().unwrap() = each_answer;
    }

    /// Holds back the next answer that begins with `start`, and all behind it on its connection.
    pub fn hold_answers(&self, start: &'static str) {
        *self.state.holds.lock().unwrap() = Some(start);
    }

    pub fn is_holding(&self) -> bool {
        self.state.held.load(SeqCst) > 0
    }

    /// Lets new connections work as usual.
    pub fn mend(&self) {
        self.delay(Duration::ZERO);
        self.state.is_cut.store(false, SeqCst);
        *self.state.holds.lock().unwrap() = None;
        self.state.held.store(0, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.state.is_closed.store(true, SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
