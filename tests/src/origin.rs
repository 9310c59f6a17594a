//! A database stand-in that counts its queries, and can hold one at a barrier.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use tokio::sync::oneshot;

/// Not `Clone`, since no option may need that of an error.
#[derive(Debug, PartialEq)]
pub struct Down;

pub type Row = Result<Option<String>, Down>;

#[derive(Clone, Default)]
pub struct Db(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: HashMap<u64, String>,
    reads: usize,
    batches: Vec<Vec<u64>>,
    is_down: bool,
    gates: VecDeque<(oneshot::Sender<()>, oneshot::Receiver<Verdict>)>,
}

enum Verdict {
    Succeed,
    Fail,
    Panic,
}

/// Holds one statement after it has read or written its row.
pub struct Gate {
    reached: oneshot::Receiver<()>,
    verdict: oneshot::Sender<Verdict>,
}

pub fn row(text: &str) -> Row {
    Ok(Some(text.into()))
}

impl Db {
    pub fn set(&self, id: u64, text: &str) {
        self.0.lock().unwrap().rows.insert(id, text.into());
    }

    pub fn delete(&self, id: u64) {
        self.0.lock().unwrap().rows.remove(&id);
    }

    pub fn set_down(&self, is_down: bool) {
        self.0.lock().unwrap().is_down = is_down;
    }

    pub fn reads(&self) -> usize {
        self.0.lock().unwrap().reads
    }

    /// Makes the next statement that has no gate yet wait at this one.
    pub fn gate(&self) -> Gate {
        let ((arrive, reached), (verdict, wait)) = (oneshot::channel(), oneshot::channel());
        self.0.lock().unwrap().gates.push_back((arrive, wait));
        Gate { reached, verdict }
    }

    pub async fn read(&self, id: u64) -> Row {
        let row = {
            let mut state = self.0.lock().unwrap();
            state.reads += 1;
            state.rows.get(&id).cloned()
        };
        self.pass_gate().await.map(|()| row)
    }

    pub async fn read_many(&self, ids: &[u64]) -> Result<HashMap<u64, String>, Down> {
        let rows = {
            let mut state = self.0.lock().unwrap();
            state.reads += 1;
            state.batches.push(ids.to_vec());
            ids.iter().filter_map(|id| Some((*id, state.rows.get(id)?.clone()))).collect()
        };
        self.pass_gate().await.map(|()| rows)
    }

    /// The ids of each `read_many` so far.
    pub fn batches(&self) -> Vec<Vec<u64>> {
        self.0.lock().unwrap().batches.clone()
    }

    pub async fn ids(&self) -> Result<Vec<u64>, Down> {
        let ids = self.0.lock().unwrap().rows.keys().copied().collect();
        self.pass_gate().await.map(|()| ids)
    }

    pub async fn write(&self, id: u64, text: &str) -> Result<String, Down> {
        self.set(id, text);
        self.pass_gate().await.map(|()| text.into())
    }

    async fn pass_gate(&self) -> Result<(), Down> {
        let (gate, is_down) = {
            let mut state = self.0.lock().unwrap();
            (state.gates.pop_front(), state.is_down)
        };
        let Some((arrive, verdict)) = gate else {
            return if is_down { Err(Down) } else { Ok(()) };
        };
        let _ = arrive.send(());
        match verdict.await {
            Ok(Verdict::Succeed) => Ok(()),
            Ok(Verdict::Fail) | Err(_) => Err(Down),
            Ok(Verdict::Panic) => panic!("the test made this statement panic"),
        }
    }
}

impl Gate {
    pub async fn reached(&mut self) {
        (&mut self.reached).await.unwrap();
    }

    pub fn open(self) {
        let _ = self.verdict.send(Verdict::Succeed);
    }

    pub fn fail(self) {
        let _ = self.verdict.send(Verdict::Fail);
    }

    pub fn panic(self) {
        let _ = self.verdict.send(Verdict::Panic);
    }
}
