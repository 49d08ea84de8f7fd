// Keeps the page's photos in the browser's IndexedDB, so that a reload does not lose them.

const STORE = "photos";

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

let database;

async function transact(mode, act) {
  database ??= resultOf(
    Object.assign(indexedDB.open("nocrek", 1), {
      onupgradeneeded: ({ target }) => target.result.createObjectStore(STORE, { keyPath: "key" }),
    }),
  );
  const transaction = (await database).transaction(STORE, mode);
  const request = act(transaction.objectStore(STORE));
  // A full disk shows only when the transaction ends.
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

// A photo is {key, file}. They come back in the order of their keys.
export const keptPhotos = () => transact("readonly", (store) => store.getAll());
export const keep = (photo) => transact("readwrite", (store) => store.put(photo));
export const forget = (key) => transact("readwrite", (store) => store.delete(key));
