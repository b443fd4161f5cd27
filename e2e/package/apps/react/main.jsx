import { StrictMode } from 'react';
import { createRoot } from 'react-dom/client';
import { App } from './app.jsx';

createRoot(document.getElementById('root')).render(
  <StrictMode>
    <App {...Object.fromEntries(new URLSearchParams(location.search))} />
  </StrictMode>,
);
